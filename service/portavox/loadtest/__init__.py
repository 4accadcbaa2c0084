"""The load test, which measures a running server's throughput, latency and errors.

Except for live streams, it needs only httpx, and matplotlib for charts, so that deploy/loadtest.py runs from
a bare clone.
"""
