"""The types that steps take and yield. This module does not import PyTorch."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from portavox_models.results import SAMPLE_RATE, Waveform
from portavox_models.starter import sample

Status = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class Size:
    """How much work the timed steps do."""

    batch_sizes: tuple[int, ...]
    clip_seconds: int
    profiled_batch: int
    load_processes: int  # one Python client cannot keep a GPU busy
    load_clients: int  # in each process
    load_seconds: int


SIZES = {"full": Size((1, 8, 32, 128), 10, 32, 6, 64, 15), "small": Size((1, 8), 4, 2, 1, 4, 2)}


@dataclass(frozen=True)
class Context:
    """What every step is given."""

    data: Path  # the models and clips that the archive carries
    work: Path  # for random weights and caches
    out: Path  # for the report
    device: str
    size_name: str
    half: str  # the 16-bit precision that suits the device

    @property
    def size(self) -> Size:
        return SIZES[self.size_name]

    def clip(self) -> Waveform:
        """Return the clip that is timed: the sample, repeated to length as `portavox bench` does."""
        return np.resize(sample.waveform(), self.size.clip_seconds * SAMPLE_RATE)


@dataclass(frozen=True)
class Finding:
    """The result of one case within a step, which is one line of the report."""

    name: str
    status: Status = "passed"
    note: str = ""
    figures: dict[str, float] = field(default_factory=dict)  # for the table
    details: dict[str, Any] = field(default_factory=dict)  # for the JSON report alone


def finding_from(
    name: str, problems: list[str], details: dict[str, Any] | None = None, **figures: float
) -> Finding:
    """Return a finding that has passed if there are no problems."""
    return Finding(name, "failed" if problems else "passed", " ".join(problems), figures, details or {})


def attempt(check: Callable[..., Finding], name: str, *args: Any) -> Finding:
    """Run one case, and turn an exception into a failed finding, so that the next case still runs."""
    try:
        return check(name, *args)
    except Exception as error:
        return failure(name, error)


def failure(name: str, error: Exception) -> Finding:
    """Log an exception's traceback, and return a failed finding with the first line of its message."""
    traceback.print_exception(error)
    return Finding(name, "failed", ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]]))
