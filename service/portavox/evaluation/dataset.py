"""What `evaluate` and `score` share: many rows at a time through one transcriber, past the ones that fail."""

import asyncio
import math
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from portavox.audio.inputs import opened
from portavox.cli.console import FILE_ERRORS, INTERRUPTED, note, progress_bar
from portavox.engine import Ticket
from portavox.errors import RequestError
from portavox.evaluation.excerpts import Decoded, Excerpt
from portavox.evaluation.manifests import Problem, Row, read_manifest
from portavox.pipeline.alignment import scoring
from portavox.pipeline.pipeline import Pipeline
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.request import TranscribeRequest
from portavox.server.multi_device.devices import devices_of
from portavox.server.multi_device.pool import Advance, open_pool
from portavox.settings import PipelineSettings, ScoreSettings
from portavox.text import ENGLISH
from portavox.transcriber import Transcriber
from portavox_models.errors import PortavoxError
from portavox_models.results import Candidate, Style
from portavox_models.scoring.limits import ScoreLimits

Answer = TypeVar("Answer")
RowWork = Callable[[Row, Excerpt, Ticket, ResolvedRequest], Awaitable[Answer]]


@dataclass(frozen=True)
class Run(Generic[Answer]):
    answers: list[tuple[Row, Answer]]  # in the manifest's order; at least one
    bad_rows: int
    status: int  # to exit with
    audio_seconds: float
    seconds: float  # on the clock, once the model had loaded
    model: str
    precision: str


async def transcribe_row(row: Row, excerpt: Excerpt, ticket: Ticket, resolved: ResolvedRequest) -> str:
    transcription = await Pipeline(excerpt, ticket, resolved).run()
    excerpt.add_warnings_of(transcription)
    return transcription.text


async def score_row(
    settings: ScoreSettings,
    style: Style,
    row: Row,
    excerpt: Excerpt,
    ticket: Ticket,
    resolved: ResolvedRequest,
) -> tuple[Candidate, str, float]:
    """A row beyond a limit is scored in pieces, or refused if that limit was given."""
    spelled = await asyncio.to_thread(ticket.model.normalize, row.text, style)
    if "max_score_characters" in settings.model_fields_set:
        ScoreLimits(characters=settings.max_score_characters, total_characters=sys.maxsize).check([spelled])
    is_long = await asyncio.to_thread(excerpt.is_longer_than, settings.max_score_seconds)
    if is_long or len(spelled) > settings.max_score_characters:
        candidates, transcription = await scoring.score_in_pieces(excerpt, ticket, resolved, row.text, style)
    else:
        candidates, transcription = await scoring.transcribe_and_score(
            excerpt, ticket, resolved, [row.text], style
        )
    excerpt.add_warnings_of(transcription)
    return candidates[0], transcription.text, excerpt.seconds


def run_manifest(
    path: Path,
    settings: PipelineSettings,
    work: RowWork[Answer],
    track: int | None,
    max_seconds: float = math.inf,
    languages: Sequence[str] = (),
    keywords: Sequence[str] = (),
) -> Run[Answer]:
    """Do `work` on each row. Bad rows and progress go to stderr. Ctrl-C keeps the rows that are done.

    `languages` are for the rows that name none.
    """
    manifest = read_manifest(path)
    for problem in manifest.problems:
        note(f"portavox: {path}, {problem}")
    if not manifest.rows:
        raise PortavoxError(f"No row of {path} could be used.")

    devices = devices_of(settings.device)[: len(manifest.rows)]
    groups = _grouped(manifest.rows, len(devices))
    row_languages = {row.language for row in manifest.rows if row.language}
    prepare = partial(_prepare, work, track, max_seconds, languages, keywords, row_languages)

    def report(row: Row, what: object) -> None:
        note(f"portavox: {path}, {Problem(row.line, f'{row.audio}: {what}')}")

    heard, bad_rows, total = {}, len(manifest.problems), len(manifest.rows) + len(manifest.problems)
    status = 0
    with open_pool(settings, devices, prepare) as pool, progress_bar() as progress:
        start, outcomes = time.perf_counter(), pool.run_each(groups, lambda _: 0)
        try:
            for (row, *_), outcome in progress.track(outcomes, len(manifest.rows), description="Rows"):
                try:
                    answer, length, warnings = outcome.result()
                except FILE_ERRORS as error:
                    report(row, error)
                    bad_rows += 1
                    continue
                heard[row] = answer, length
                for warning in warnings:
                    report(row, f"warning: {warning}")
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
    return Run(answers, bad_rows, status, audio_seconds, seconds, pool.model, pool.precision)


class _Task(NamedTuple):
    row: Row
    group: int | None = None  # rows of one group share the decoding of their file
    group_size: int = 1


def _grouped(rows: Sequence[Row], devices: int) -> list[list[_Task]]:
    """The parts of a file run together, so that few files lie decoded at a time.

    Those that are more than one device's share of the rows are divided, though each device then decodes.
    """
    counts, share = Counter(row.audio for row in rows), math.ceil(len(rows) / devices)
    places = {row.audio: row.line for row in rows if row.offset and counts[row.audio] > 1}
    in_order = sorted(rows, key=lambda row: (places.get(row.audio, row.line), row.offset))
    groups: list[list[_Task]] = []
    for audio, of_file in groupby(in_order, lambda row: row.audio):
        if audio not in places:
            groups += [[_Task(row)] for row in of_file]
            continue
        while parts := list(islice(of_file, share)):
            groups.append([_Task(row, len(groups), len(parts)) for row in parts])
    return groups


def _prepare(
    work: RowWork[Answer],
    track: int | None,
    max_seconds: float,
    languages: Sequence[str],
    keywords: Sequence[str],
    row_languages: Collection[str],
    transcriber: Transcriber,
    _: Advance,
) -> Callable[[_Task, Ticket], Awaitable[tuple[Answer, float, list[str]]]]:
    """A row's answer comes with its seconds and its warnings."""
    decoded: dict[int | None, Decoded] = {}
    rows_done: Counter[int | None] = Counter()
    request = TranscribeRequest(languages=languages, keywords=keywords, track=track)
    default = transcriber.resolve(request)
    resolved_by_language: dict[str | None, ResolvedRequest] = {None: default}
    refusals: dict[str | None, str] = {}
    for language in row_languages:
        code = "en" if language.lower() in ENGLISH else language
        try:
            resolved_by_language[language] = transcriber.resolve(replace(request, languages=[code]))
        except RequestError as error:  # leaving such rows out would flatter the model
            refusals[language] = f"The row's language was not used. {error}"

    async def hear(task: _Task, ticket: Ticket) -> tuple[Answer, float, list[str]]:
        row, group, group_size = task
        try:
            if group is not None and group not in decoded:
                decoded[group] = Decoded(row.audio, transcriber.limits, track)
            async with opened(row.audio) as file:
                excerpt = Excerpt(file, row, transcriber.limits, track, max_seconds, decoded.get(group))
                resolved = resolved_by_language.get(row.language, default)
                answer = await work(row, excerpt, ticket, resolved)
        finally:
            rows_done[group] += 1
            if rows_done[group] == group_size and group in decoded:
                decoded.pop(group).close()
        warnings = [warning.message for warning in excerpt.warnings]
        if row.language in refusals:
            warnings.append(refusals[row.language])
        return answer, excerpt.seconds, warnings

    return hear
