"""What a step is given, and what it finds. Nothing here loads PyTorch."""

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
    batch_sizes: tuple[int, ...]
    clip_seconds: int
    profiled_batch: int
    load_processes: int  # one Python client cannot keep a GPU busy
    load_clients: int  # in each process
    load_seconds: int


SIZES = {"full": Size((1, 8, 32, 128), 10, 32, 6, 64, 15), "small": Size((1, 8), 4, 2, 1, 4, 2)}


@dataclass(frozen=True)
class Context:
    data: Path  # what the kit carries
    work: Path  # for random weights and caches
    out: Path
    device: str
    size_name: str
    half: str  # the 16-bit precision that suits the device

    @property
    def size(self) -> Size:
        return SIZES[self.size_name]

    def clip(self) -> Waveform:
        """What is timed, as `portavox bench` makes it."""
        return np.resize(sample.waveform(), self.size.clip_seconds * SAMPLE_RATE)


@dataclass(frozen=True)
class Finding:
    name: str
    status: Status = "passed"
    note: str = ""
    figures: dict[str, float] = field(default_factory=dict)  # for the table
    details: dict[str, Any] = field(default_factory=dict)  # for the JSON report alone


def judged(
    name: str, problems: list[str], details: dict[str, Any] | None = None, **figures: float
) -> Finding:
    return Finding(name, "failed" if problems else "passed", " ".join(problems), figures, details or {})


def attempt(check: Callable[..., Finding], name: str, *args: Any) -> Finding:
    """So that one case's error does not hide the next case."""
    try:
        return check(name, *args)
    except Exception as error:
        return failure(name, error)


def failure(name: str, error: Exception) -> Finding:
    traceback.print_exception(error)
    return Finding(name, "failed", ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]]))
