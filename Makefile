PYTHON ?= python3
BIN := .venv/bin

.PHONY: install serve test lint test-real test-peers test-device test-deploy test-images test-browser soak

# BACKEND=cpu|cuda|rocm|xpu overrides the choice of torch build.
install:
	$(PYTHON) scripts/install.py
	@touch .venv/installed

.venv/installed: pyproject.toml
	@$(MAKE) --no-print-directory install

# ARGS passes flags on, as in: make serve ARGS="--model starter"
serve: .venv/installed
	$(BIN)/portavox serve $(ARGS)

test: .venv/installed
	$(BIN)/pytest $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

test-real: .venv/installed
	$(BIN)/pytest tests/real $(ARGS)

test-peers: .venv/installed
	scripts/peers.sh
	$(BIN)/pytest tests/peers $(ARGS)

test-device: .venv/installed
	$(BIN)/pytest tests/device $(ARGS)
	$(BIN)/portavox bench

test-deploy: .venv/installed
	scripts/deploy-tools.sh
	$(BIN)/pytest tests/deploy $(ARGS)

test-images: .venv/installed
	scripts/test-images.sh

test-browser: .venv/installed
	$(BIN)/pytest tests/browser $(ARGS)

soak: .venv/installed
	$(BIN)/python benchmarks/memory.py soak
