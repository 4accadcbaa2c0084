"""Tell an error that a smaller batch cures from one that only a new process does."""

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
    """By its words alone. Where there is a device to ask, `why_dead` knows better."""
    return not is_out_of_memory(error) and _mentions(error, _DEVICE_LOST)


def why_dead(device: torch.device) -> str | None:
    """None if the device can add two numbers. A harmless error that a library left behind fails one try."""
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
    """The error's type and first line. PyTorch follows that with a paragraph of advice on debugging."""
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]]).rstrip(".")


def _mentions(error: BaseException, phrases: tuple[str, ...]) -> bool:
    return isinstance(error, RuntimeError) and any(phrase in str(error).lower() for phrase in phrases)
