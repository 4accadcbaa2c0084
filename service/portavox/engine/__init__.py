"""The engine runs the tasks of all requests in batches on one device.

`admission` accepts requests, `scheduler` decides what runs next and forms the batches, `worker` owns the
device's thread, `registry` finds models by name, `canary` schedules the checks of their results, and
`engine` is the loop that connects them.
"""

from portavox.engine.admission import Client, QueueLimits, Ticket
from portavox.engine.engine import Engine, State
from portavox.engine.ensemble import Choice, Ensemble
from portavox.engine.errors import DroppedError, OverloadedError, UnavailableError
from portavox.engine.registry import ModelRegistry
from portavox.engine.scheduler import Lane
from portavox.engine.worker import load_recognizer

__all__ = [
    "Choice",
    "Client",
    "DroppedError",
    "Engine",
    "Ensemble",
    "Lane",
    "ModelRegistry",
    "OverloadedError",
    "QueueLimits",
    "State",
    "Ticket",
    "UnavailableError",
    "load_recognizer",
]
