import pytest

from portavox_models.runtime.selftest import plan


@pytest.fixture(autouse=True)
def nothing_cached(tmp_path, monkeypatch):
    """Give each test an empty cache, so that the self-test runs and its plan reaches no other test."""
    monkeypatch.setattr(plan, "cache_folder", lambda: tmp_path)
