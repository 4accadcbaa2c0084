"""The queue, the batches, and the one thread that owns the device."""

from portavox.engine.device import load_recognizer
from portavox.engine.engine import Engine, State
from portavox.engine.errors import DroppedError, OverloadedError, UnavailableError
from portavox.engine.queue import Limits, Priority, Ticket

__all__ = [
    "DroppedError",
    "Engine",
    "Limits",
    "OverloadedError",
    "Priority",
    "State",
    "Ticket",
    "UnavailableError",
    "load_recognizer",
]
