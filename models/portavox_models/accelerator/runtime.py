"""Makes a device ready to compute on the calling thread."""

import logging
import os
from typing import Any

import torch

from portavox_models.accelerator import detection, faults
from portavox_models.accelerator.detection import Choice
from portavox_models.errors import DeviceError

logger = logging.getLogger(__name__)

# Our tensors have channels last, and without NHWC PyTorch would transpose them for MIOpen on every call.
# FAST uses MIOpen's database or its best guess, while the default benchmarks all kernels for each new shape.
MIOPEN_DEFAULTS = {"PYTORCH_MIOPEN_SUGGEST_NHWC": "1", "MIOPEN_FIND_MODE": "FAST"}


def open_device(name: str, tf32: bool) -> Choice:
    """Choose a device, make it this thread's current one, and configure its libraries."""
    choice = _choose_working(name)
    device = choice.device
    for warning in choice.warnings:
        logger.warning(warning)
    if choice.others:
        flags = ", ".join(f"--device {other.label} ({other.name})" for other in choice.others)
        logger.info(
            "Using %s. For another GPU pass %s, and for every card --device all.", device.label, flags
        )
    if device.torch_device.type in ("cuda", "xpu"):  # streams and graphs follow the thread's current device
        torch.get_device_module(device.torch_device).set_device(device.torch_device)
    if device.backend == "rocm":
        for variable, value in MIOPEN_DEFAULTS.items():  # both are read at the first convolution or later
            os.environ.setdefault(variable, value)
    # cuDNN's convolutions default to TF32. Its switches are set only on a GPU, because setting them makes
    # PyTorch's older TF32 switches raise for any other code in the process.
    backends: Any = torch.backends
    libraries = [backends.mkldnn.matmul, backends.mkldnn.conv]
    if device.backend in ("cuda", "rocm"):
        libraries = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    for library in libraries:
        library.fp32_precision = "tf32" if tf32 else "ieee"
    return choice


def _choose_working(name: str) -> Choice:
    """Choose a device and check that it computes. With `auto`, fall back to the CPU if it does not.

    PyTorch lists GPUs that it has no code for, such as the graphics in most Ryzen processors.
    """
    choice = detection.choose(name)
    device = choice.device
    if not (cause := faults.why_dead(device.torch_device)):
        return choice
    problem = (
        f"{device.label} ({device.name}) cannot compute: {cause}. "
        f"It has failed, or this build of PyTorch has no code for {device.architecture}."
    )
    if name.strip().lower() != "auto":
        raise DeviceError(problem)
    return Choice(detection.cpu(), choice.others, (f"Running on the CPU, because {problem}",))
