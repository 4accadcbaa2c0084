import pytest

from portavox_models.accelerator import host

collect_ignore = ["simulated"]  # `make test-simulated` runs these in a process of their own


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Replace /dev, /proc and /sys with an empty folder, which `files({path: text})` fills."""
    root = tmp_path / "root"
    monkeypatch.setattr(host, "ROOT", root)

    def write(contents):
        for path, text in contents.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(f"{text}\n")

    return write
