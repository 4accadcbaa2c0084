import pytest

from portavox_models.selftest import verdict


@pytest.fixture(autouse=True)
def nothing_cached(tmp_path, monkeypatch):
    """An injected fault must meet the checks, and its verdict must not outlive the test."""
    monkeypatch.setattr(verdict, "cache_folder", lambda: tmp_path)
