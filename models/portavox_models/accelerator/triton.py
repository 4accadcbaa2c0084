"""Decides whether Triton kernels may run on a device. It never imports Triton, which may be broken."""

import os
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from pathlib import Path

from portavox_models.accelerator.detection import Device
from portavox_models.accelerator.report import KernelChoice


class TritonSwitch:
    """Tells a model's layers which Triton kernels are on. `on_error` must turn the given choice off."""

    def __init__(self, choices: Iterable[KernelChoice], on_error: Callable[[KernelChoice, Exception], None]):
        self._choices = {choice.operation: choice for choice in choices}
        self._on_error = on_error

    def is_on(self, operation: str) -> bool:
        return operation in self._choices and self._choices[operation].running == "triton"

    def turn_off(self, operation: str, error: Exception) -> None:
        """Turn an operation's Triton kernel off in every layer, because it raised `error`."""
        self._on_error(self._choices[operation], error)


def why_not(device: Device) -> str | None:
    """Return why Triton kernels cannot run on this device, or None if they are worth a trial."""
    if os.environ.get("PORTAVOX_TRITON") == "0":
        return "PORTAVOX_TRITON is 0."
    # Triton supports the generations that have native BF16: NVIDIA's from Ampere, CDNA, and RDNA from 3.
    if device.torch_device.type != "cuda" or not device.native_bf16:
        return f"The Triton kernels are not made for {device.architecture}."
    return None if find_spec("triton") else "Triton is not installed."


def installation() -> tuple[str, float] | None:
    """Identify the installed Triton by path and time, since each vendor's package has a different name."""
    spec = find_spec("triton")
    return (spec.origin, Path(spec.origin).stat().st_mtime) if spec and spec.origin else None
