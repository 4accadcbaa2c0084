"""Uses several devices on one machine, with a worker process for each, since one process can feed only one.

For a server, the `router` holds the port and hands each connection to a `worker`, by the loads that `balance`
measures. A `supervisor` keeps each worker running. The commands use a `pool` instead.
"""
