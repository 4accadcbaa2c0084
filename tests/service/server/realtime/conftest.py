import pytest


@pytest.fixture(scope="module")
def server(server):
    """Yield the shared server, and check that a module's sessions made it log no error."""
    earlier = len(server.records())
    yield server
    assert [record for record in server.records()[earlier:] if record["level"] == "error"] == []
