"""What `evaluate` and `score` share: many rows at a time through one engine, past the ones that fail."""

import asyncio
import math
import sys
import time
from collections.abc import Awaitable, Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Generic, TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from portavox.audio import Limits, Recording
from portavox.audio.source import Samples
from portavox.engine import Engine, Ticket
from portavox.manifests import ManifestError, Problem, Row, read_manifest
from portavox.settings import PipelineSettings
from portavox.speech.pipeline import audio_limits
from portavox_models.errors import InputError, OutOfMemoryError, PortavoxError
from portavox_models.results import SAMPLE_RATE

MAX_OPEN_FILES = 128

Answer = TypeVar("Answer")
Work = Callable[[Row, Recording, Engine, Ticket], Awaitable[Answer]]


@dataclass(frozen=True)
class Run(Generic[Answer]):
    answers: list[tuple[Row, Answer]]  # in the manifest's order; at least one
    bad_rows: int
    audio_seconds: float
    seconds: float  # on the clock, once the model had loaded
    model: str
    precision: str


class Excerpt(Recording):
    """The part of a file that a row selects, which is usually all of it."""

    def __init__(
        self, file: IO[bytes], row: Row, limits: Limits, track: int | None, max_seconds: float
    ) -> None:
        super().__init__(file, limits, track=track)
        self.seconds = 0.0
        self._row, self._own_limits = row, Limits(max_seconds)

    def blocks(self) -> Generator[Samples]:
        start = round(self._row.offset * SAMPLE_RATE)
        end = start + round(self._row.duration * SAMPLE_RATE) if self._row.duration else sys.maxsize
        position = 0
        with closing(super().blocks()) as blocks:
            for block in blocks:
                part = block[:, max(0, start - position) : end - position]
                position += block.shape[1]
                self.seconds += part.shape[1] / SAMPLE_RATE
                self._own_limits.check_length(self.seconds)
                if part.size:
                    yield part
                if position >= end:
                    return
        if start and position <= start:
            raise InputError(f"The offset is past the end of the audio, at {self.duration:.2f} s.")


def run_manifest(
    path: Path,
    settings: PipelineSettings,
    work: Work[Answer],
    track: int | None,
    max_seconds: float = math.inf,
) -> Run[Answer]:
    """Do `work` on each row. Bad rows and progress go to stderr."""
    try:
        manifest = read_manifest(path)
    except ManifestError as error:
        raise PortavoxError(str(error)) from error
    for problem in manifest.problems:
        _report(path, problem)
    total = len(manifest.rows) + len(manifest.problems)
    run = (
        asyncio.run(_run(path, manifest.rows, total, settings, work, track, max_seconds))
        if manifest.rows
        else None
    )
    if run is None or not run.answers:
        raise PortavoxError(f"No row of {path} could be used.")
    if run.bad_rows:
        print(f"portavox: {run.bad_rows} of {total} rows were left out", file=sys.stderr)
    return run


async def _run(
    path: Path,
    rows: list[Row],
    total: int,
    settings: PipelineSettings,
    work: Work[Answer],
    track: int | None,
    max_seconds: float,
) -> Run[Answer]:
    pending, answers, lengths = iter(rows), dict[Row, Answer](), list[float]()
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    bar = progress.add_task(path.name, total=len(rows))

    async def worker(engine: Engine) -> None:
        for row in pending:
            try:
                with row.audio.open("rb") as file, engine.admit() as ticket:
                    excerpt = Excerpt(file, row, audio_limits(settings), track, max_seconds)
                    answers[row] = await work(row, excerpt, engine, ticket)
            except (InputError, OutOfMemoryError, OSError) as error:
                _report(path, Problem(row.line, f"{row.audio}: {error}"))
            else:
                lengths.append(excerpt.seconds)
                for warning in excerpt.warnings:
                    _report(path, Problem(row.line, f"{row.audio}: warning: {warning.message}"))
            progress.advance(bar)

    async with Engine.open(settings) as engine:
        start = time.perf_counter()
        with progress:
            # Two batches' worth in flight lets the engine put clips of similar length together.
            await asyncio.gather(
                *(worker(engine) for _ in range(min(2 * settings.max_batch_size, MAX_OPEN_FILES)))
            )
        seconds, recognizer = time.perf_counter() - start, engine.recognizer
    ordered = [(row, answers[row]) for row in rows if row in answers]
    return Run(
        ordered, total - len(ordered), sum(lengths), seconds, recognizer.name, recognizer.backend.precision
    )


def _report(path: Path, problem: Problem) -> None:
    print(f"portavox: {path}, {problem}", file=sys.stderr)  # while the bar shows, rich puts this above it
