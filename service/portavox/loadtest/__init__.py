"""The load test. It needs only httpx and matplotlib, so that deploy/loadtest.py runs from a bare clone."""


class LoadTestError(Exception):
    """The test cannot run: the audio, the address or the key is wrong."""
