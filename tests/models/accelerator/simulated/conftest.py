import pytest

from portavox_models.runtime.selftest import plan
from support import simulated_device


@pytest.fixture(autouse=True)
def nothing_cached(tmp_path, monkeypatch):
    """Give each test an empty cache, so that the self-test runs and its plan reaches no other test."""
    monkeypatch.setattr(plan, "cache_folder", lambda: tmp_path)


@pytest.fixture(autouse=True)
def no_replays_kept():
    """Forget the graphs that a test replayed, or each would go on holding its stream."""
    yield
    simulated_device.current.replays.clear()
