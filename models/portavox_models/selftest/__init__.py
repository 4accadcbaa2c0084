"""Start-up checks against FP32 on the CPU, and the choice of kernels and precision that follows."""
