"""What `evaluate` and `score` share: many rows at a time through one transcriber, past the ones that fail."""

import math
import sys
import time
from collections.abc import Awaitable, Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Generic, TypeVar

from portavox.audio import AudioLimits, AudioWarning, Recording
from portavox.audio.inputs import opened
from portavox.audio.source import Samples
from portavox.audio.warnings import TRUNCATED
from portavox.cli.console import FILE_ERRORS, INTERRUPTED, note, progress_bar
from portavox.engine import Ticket
from portavox.manifests import Problem, Row, read_manifest
from portavox.settings import PipelineSettings
from portavox.speech import scoring
from portavox.speech.options import Options
from portavox.speech.pipeline import Pipeline
from portavox.speech.spans import Span
from portavox.speech.stitching import missed_speech
from portavox.transcriber import Transcriber
from portavox_models.errors import InputError, PortavoxError
from portavox_models.results import SAMPLE_RATE, Result
from portavox_models.score_limits import ScoreLimits

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Run(Generic[Answer]):
    answers: list[tuple[Row, Answer]]  # in the manifest's order; at least one
    bad_rows: int
    status: int  # to exit with
    audio_seconds: float
    seconds: float  # on the clock, once the model had loaded
    model: str
    precision: str


class Excerpt(Recording):
    """The part of a file that a row selects, which is usually all of it."""

    def __init__(
        self, file: IO[bytes], row: Row, limits: AudioLimits, track: int | None, max_seconds: float
    ) -> None:
        super().__init__(file, limits, track=track)
        self.seconds = 0.0
        self.missed: list[Span] = []  # voice that got no words, on the file's clock
        self._span = Span(row.offset, row.offset + (row.duration or math.inf))
        self._row, self._own_limits = row, AudioLimits(max_seconds)

    @property
    def warnings(self) -> tuple[AudioWarning, ...]:
        """Decoding starts before the part and runs past it, and what it finds there is not the row's."""
        return (*filter(self._is_affected_by, super().warnings), *missed_speech(self.missed))

    def _is_affected_by(self, warning: AudioWarning) -> bool:
        if warning.start is None or warning.end is None:
            return warning != TRUNCATED or self.duration < self._span.end
        return self._span.meets(Span(warning.start, warning.end))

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


async def transcribe_row(row: Row, excerpt: Excerpt, ticket: Ticket) -> str:
    heard = await Pipeline(excerpt, ticket, Options()).run()
    missed = [(each.start or 0, each.end or 0) for each in heard.warnings if each.code == "missed_speech"]
    excerpt.missed = [Span(row.offset + start, row.offset + end) for start, end in missed]
    return heard.text


async def score_row(limits: ScoreLimits, row: Row, excerpt: Excerpt, ticket: Ticket) -> tuple[Result, float]:
    limits.check([ticket.model.normalize(row.text)])
    return await scoring.score(excerpt, ticket, [row.text], transcribe=True)


def run_manifest(
    path: Path,
    settings: PipelineSettings,
    work: Callable[[Row, Excerpt, Ticket], Awaitable[Answer]],
    track: int | None,
    max_seconds: float = math.inf,
) -> Run[Answer]:
    """Do `work` on each row. Bad rows and progress go to stderr. Ctrl-C keeps the rows that are done."""
    manifest = read_manifest(path)
    for problem in manifest.problems:
        note(f"portavox: {path}, {problem}")
    if not manifest.rows:
        raise PortavoxError(f"No row of {path} could be used.")

    async def hear(row: Row, ticket: Ticket) -> tuple[Answer, float]:
        async with opened(row.audio) as file:
            excerpt = Excerpt(file, row, transcriber.limits, track, max_seconds)
            answer = await work(row, excerpt, ticket)
        for warning in excerpt.warnings:
            report(row, f"warning: {warning.message}")
        return answer, excerpt.seconds

    def report(row: Row, what: object) -> None:
        note(f"portavox: {path}, {Problem(row.line, f'{row.audio}: {what}')}")

    heard, bad_rows, total = {}, len(manifest.problems), len(manifest.rows) + len(manifest.problems)
    status = 0
    with Transcriber(**settings.as_keywords()) as transcriber, progress_bar() as progress:
        start, outcomes = time.perf_counter(), transcriber.run_each(hear, manifest.rows)
        try:
            for row, outcome in progress.track(outcomes, len(manifest.rows), description="Rows"):
                try:
                    heard[row] = outcome.result()
                except FILE_ERRORS as error:
                    report(row, error)
                    bad_rows += 1
        except KeyboardInterrupt:
            if not heard:
                raise
            note(f"portavox: interrupted, so the results are those of {len(heard)} of {total} rows")
            status = INTERRUPTED
        seconds = time.perf_counter() - start
    if not (answers := [(row, heard[row][0]) for row in manifest.rows if row in heard]):
        raise PortavoxError(f"No row of {path} could be used.")
    if bad_rows:
        note(f"portavox: {bad_rows} of {total} rows were left out")
        status = status or 1
    audio_seconds = sum(length for _, length in heard.values())
    return Run(answers, bad_rows, status, audio_seconds, seconds, transcriber.model, transcriber.precision)
