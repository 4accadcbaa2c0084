"""The load test. It needs only httpx and matplotlib, so that deploy/loadtest.py runs from a bare clone."""
