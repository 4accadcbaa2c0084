"""Fixtures for the whole suite."""

import os
from pathlib import Path

import pytest

from support import shared_folder


@pytest.fixture(scope="session")
def shared() -> Path:
    """Real speech and audio files that may not be redistributed with the project."""
    folder = shared_folder()
    if not (folder / "speech").is_dir():
        reason = f"no shared test data at {folder}: point PORTAVOX_TEST_DATA at it"
        if os.environ.get("PORTAVOX_TEST_DATA_REQUIRED"):
            pytest.fail(reason)
        pytest.skip(reason)
    return folder
