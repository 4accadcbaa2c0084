"""Whether Triton kernels are worth a trial on a device. Nothing here imports Triton, which may be broken."""

import os
from importlib.util import find_spec
from pathlib import Path

from portavox_models.accelerator.detection import Device


def why_not(device: Device) -> str | None:
    if os.environ.get("PORTAVOX_TRITON") == "0":
        return "PORTAVOX_TRITON is 0."
    # Triton supports the generations that have native BF16: NVIDIA's from Ampere, CDNA, and RDNA from 3.
    if device.torch_device.type != "cuda" or not device.native_bf16:
        return f"The Triton kernels are not made for {device.architecture}."
    return None if find_spec("triton") else "Triton is not installed."


def installation() -> tuple[str, float] | None:
    """Changes whenever Triton does. Its version would not do: each vendor's package has another name."""
    spec = find_spec("triton")
    return (spec.origin, Path(spec.origin).stat().st_mtime) if spec and spec.origin else None
