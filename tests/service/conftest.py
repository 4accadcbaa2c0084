from concurrent.futures import ThreadPoolExecutor

import pytest

from support.server import serve


@pytest.fixture(scope="package")
def server():
    """The tiny model with default settings."""
    with serve() as server:
        yield server


@pytest.fixture
def clients():
    pool = ThreadPoolExecutor(16)
    yield pool
    pool.shutdown(wait=False)
