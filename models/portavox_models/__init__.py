"""Speech recognition models in plain PyTorch. docs/reference/python.md describes the public names."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from portavox_models.errors import CheckpointError, DeviceError, InputError, PortavoxError
    from portavox_models.recognizer import Recognizer
    from portavox_models.results import Candidate, Token, Transcript, Word

__all__ = [
    "Candidate",
    "CheckpointError",
    "DeviceError",
    "InputError",
    "PortavoxError",
    "Recognizer",
    "Token",
    "Transcript",
    "Word",
]


def __getattr__(name: str) -> object:
    """Import on first use: a server answers its probes, and `--help` prints, before torch has loaded."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "recognizer" if name == "Recognizer" else "errors" if name.endswith("Error") else "results"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
