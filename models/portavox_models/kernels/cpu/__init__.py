"""Optimised kernels for CPUs: our own in C (`native_kernels`), and oneDNN's (`onednn_kernels`)."""
