"""Uses several devices on one machine, with a worker process for each, since one process can feed only one.

For a server, the `router` holds the port, a `supervisor` keeps each `worker` running, and a `relay` passes
each request over a `channel`. The commands use a `pool` instead.
"""
