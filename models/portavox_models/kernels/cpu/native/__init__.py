"""The native library: kernels in C for x86-64 and Arm, and the choice of the build that suits this processor.

They run on PyTorch's own threads, because both load the OpenMP library by the same name.
"""

import functools
import os

import torch
from torch import Tensor

from portavox_models.accelerator import detection
from portavox_models.accelerator.native import Library
from portavox_models.accelerator.report import KernelChoice
from portavox_models.errors import DeviceError
from portavox_models.kernels.activations import Activation
from portavox_models.kernels.cpu.native import build

OPERATION = "native_kernels"
VARIABLE = "PORTAVOX_NATIVE"
# These codes match the enums in vectors.h.
ACTIVATIONS: dict[Activation | None, int] = {None: 0, "relu": 1, "silu": 2, "gelu": 3}
INT8_FORMAT = 0
FORMATS = {torch.bfloat16: 1, torch.float32: 2}
MAX_TAPS = 9


def supported_instruction_sets() -> list[str]:
    """Return the instruction sets that this processor has, the best first."""
    return [
        name
        for instruction_sets in build.INSTRUCTION_SETS.values()
        for name, needs in instruction_sets.items()
        if all(map(detection.cpu_has, needs))
    ]


def choose() -> tuple[Library | None, KernelChoice]:
    """Load the best library that is built for this processor, if any, and say why it was chosen."""
    asked, possible = os.environ.get(VARIABLE), supported_instruction_sets()
    if asked == "0":
        return None, KernelChoice(OPERATION, "plain", f"{VARIABLE} is 0.")
    if asked and asked not in possible:
        raise DeviceError(f"{VARIABLE} is {asked!r}, but here it can be {', '.join(['0', *possible])}.")
    if not possible:
        return None, KernelChoice(OPERATION, "plain", "They need x86-64 with AVX2, or Arm with dotprod.")
    for name in [asked] if asked else possible:
        if (path := build.library_path(name)).exists():
            has_amx = not asked and detection.cpu_has("amx_int8")
            reason = "Asked for." if asked else "The best that is built for this processor."
            if has_amx:
                reason += " oneDNN does the matrix products, with AMX."
            needs_trial = not asked and name in build.INSTRUCTION_SETS["aarch64"]
            try:
                return _load(path, not has_amx, needs_trial), KernelChoice(OPERATION, name, reason)
            except OSError as error:
                return None, KernelChoice(OPERATION, "plain", f"They do not load: {error}")
    return None, KernelChoice(OPERATION, "plain", "They are not built: install again, on Linux with GCC.")


def contiguous_fp32(tensor: Tensor) -> Tensor:
    """Convert a tensor to the type and layout that the C code reads, copying only if it must."""
    return tensor.float().contiguous()


_load = functools.cache(Library)
