import pytest

from support.server import serve


@pytest.fixture(scope="package")
def server():
    with serve() as running:
        yield running
        assert [record for record in running.records() if record["level"] == "error"] == []
