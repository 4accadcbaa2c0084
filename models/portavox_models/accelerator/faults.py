"""Classifies device errors: out of memory, which a smaller batch cures, or a lost device, which is fatal."""

import torch

# Vendor libraries that allocate or launch for themselves raise a plain RuntimeError.
_OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "not enough memory",
    "bad_alloc",
    "alloc_failed",
    "allocation_failed",
    "allocfailed",
    "out_of_device_memory",
    "out_of_host_memory",
)
_DEVICE_LOST = (
    "device_lost",
    "device-side assert",
    "illegal memory access",
    "launch failure",
    "uncorrectable ecc",
    "status_execution_failed",
)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or _mentions(error, _OUT_OF_MEMORY)


def is_device_lost(error: BaseException) -> bool:
    """Guess from the message whether the device is lost. `why_dead` is more reliable, given the device."""
    return not is_out_of_memory(error) and _mentions(error, _DEVICE_LOST)


def why_dead(device: torch.device) -> str | None:
    """Return the error that the device raises on a trivial sum, or None if it still computes.

    It tries twice, because a harmless error that a library left pending fails the first try.
    """
    for _ in range(2):
        try:
            (torch.ones(8, device=device) + 1).sum().item()
            return None
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            cause = describe(error)
    return cause


def describe(error: BaseException) -> str:
    """Return the error's type and first line, without the debugging advice that PyTorch appends."""
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]]).rstrip(".")


def _mentions(error: BaseException, phrases: tuple[str, ...]) -> bool:
    return isinstance(error, RuntimeError) and any(phrase in str(error).lower() for phrase in phrases)
