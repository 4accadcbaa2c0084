PYTHON ?= python3
BIN := .venv/bin
# The tests start the program dozens of times.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install serve test lint test-kernels test-native test-arm test-simulated test-real test-peers test-clients test-device device-kit test-deploy test-jobs test-bulk test-images test-browser soak

# BACKEND=cpu|cuda|rocm|xpu overrides the choice of torch build.
install:
	$(PYTHON) scripts/install.py
	@touch .venv/installed

NATIVE := models/portavox_models/kernels/cpu/native
.venv/installed: pyproject.toml $(wildcard $(NATIVE)/*.[ch])
	@$(MAKE) --no-print-directory install

# ARGS passes flags on, as in: make serve ARGS="--model starter"
serve: .venv/installed
	$(BIN)/portavox serve $(ARGS)

# By file, since a file's tests share servers. In order, or a folder's server would start several times, and
# the files with few but long tests would come last. Spinning threads would stall the other worker.
test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Triton stays off the ordinary path, where PyTorch would find it. It reads TRITON_INTERPRET at import.
# The version is the one that the GPU builds of scripts/install.py's PyTorch require.
TRITON ?= 3.7.1
.venv/triton-$(TRITON): | .venv/installed
	$(BIN)/python -m pip install --quiet --no-deps --no-compile --target $@ triton==$(TRITON)

test-kernels: .venv/installed .venv/triton-$(TRITON)
	PYTHONPATH=.venv/triton-$(TRITON) TRITON_INTERPRET=1 $(BIN)/pytest tests/models/kernels/triton/test_interpreted.py $(ARGS)
	PYTHONPATH=.venv/triton-$(TRITON) $(BIN)/pytest tests/models/kernels/triton/test_compiled.py $(ARGS)

# The native kernels' own tests again, with every read and write of theirs checked.
test-native: .venv/installed
	$(BIN)/python $(NATIVE)/build.py .venv/sanitized -O1 -g -fsanitize=address
	PORTAVOX_TEST_NATIVE=.venv/sanitized ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$(cc -print-file-name=libasan.so) $$(cc -print-file-name=libstdc++.so.6)" \
		$(BIN)/pytest --capture=no tests/models/kernels/cpu/test_native.py $(ARGS)

# The Arm kernels, cross-compiled and emulated.
ARM := .venv/arm
$(ARM)/installed: scripts/arm-tools.sh .venv/installed
	scripts/arm-tools.sh $(ARM)
	@touch $@

test-arm: $(ARM)/installed
	CC=aarch64-linux-gnu-gcc $(BIN)/python $(NATIVE)/build.py $(ARM)/native
	scripts/test-arm.sh $(ARM) $(ARGS)

# The simulated GPU takes over its process, so its tests cannot share one with the others.
test-simulated: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/models/accelerator/simulated $(ARGS)

test-real: .venv/installed
	$(BIN)/pytest tests/real $(ARGS)

test-peers: .venv/installed
	scripts/peers.sh
	$(BIN)/pytest tests/peers $(ARGS)

# Voice agent frameworks, which the server does not depend on.
PORTAVOX_CLIENTS_ENV ?= .peers/clients
$(PORTAVOX_CLIENTS_ENV)/installed: tests/clients/requirements.txt | .venv/installed
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	@touch $@

test-clients: .venv/installed $(PORTAVOX_CLIENTS_ENV)/installed
	$(BIN)/pytest tests/clients $(ARGS)

test-device: .venv/installed
	$(BIN)/pytest tests/device $(ARGS)
	$(BIN)/portavox bench

# ARGS="--python 3.11" builds it for another Python.
device-kit: .venv/installed
	$(BIN)/python -m kit.build $(ARGS)

test-deploy: .venv/installed
	scripts/deploy-tools.sh
	$(BIN)/pytest tests/deploy $(ARGS)

test-jobs: .venv/installed
	scripts/jobs-tools.sh
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile tests/jobs $(ARGS)

test-bulk: .venv/installed
	$(BIN)/python -m pip install --quiet "ray[data]>=2.61" "fsspec[http]"
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/bulk $(ARGS)

test-images: .venv/installed
	scripts/test-images.sh

test-browser: .venv/installed
	$(BIN)/pytest tests/browser $(ARGS)

soak: .venv/installed
	$(BIN)/python benchmarks/memory.py soak
