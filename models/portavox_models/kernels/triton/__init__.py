"""Optimised kernels in Triton, with one source for AMD and NVIDIA GPUs.

`kernels.py` registers them and can be imported without Triton. Each other module holds one kernel's source.
No kernel is specialised on a size that varies with the batch, and launch parameters are fixed, so a request
never triggers compilation or autotuning.
"""
