"""The queue, the batches, and the one thread that owns the device."""

from portavox.engine.engine import Engine, State
from portavox.engine.errors import DroppedError, OverloadedError, UnavailableError
from portavox.engine.queue import Priority, QueueLimits, Ticket
from portavox.engine.worker import load_recognizer

__all__ = [
    "DroppedError",
    "Engine",
    "OverloadedError",
    "Priority",
    "QueueLimits",
    "State",
    "Ticket",
    "UnavailableError",
    "load_recognizer",
]
