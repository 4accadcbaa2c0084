"""The start-up self-test: it validates a device against FP32 on the CPU, and chooses kernels and precision.

Begin at `startup.start`. `validation.py` makes the decisions, and `plan.py` records and caches them.
"""
