"""The operations that models are built from. `registry.py` explains references and optimised kernels.

Importing this package registers the built-in optimised kernels.
"""

import portavox_models.kernels.cpu.native_fused
import portavox_models.kernels.cpu.native_kernels
import portavox_models.kernels.cpu.native_streaming
import portavox_models.kernels.cpu.onednn_kernels
import portavox_models.kernels.gpu_convolution
import portavox_models.kernels.native_spectral
import portavox_models.kernels.quantization
import portavox_models.kernels.spectral
import portavox_models.kernels.triton.kernels  # noqa: F401
