"""Transcribes or scores a data set's rows on a device, each in its own language."""

import asyncio
import math
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import Generic, NamedTuple, TypeVar

from portavox.audio.inputs import opened
from portavox.engine import Ticket
from portavox.errors import RequestError
from portavox.evaluation.excerpts import Decoded, Excerpt
from portavox.evaluation.manifests import Row
from portavox.pipeline.alignment import scoring
from portavox.pipeline.pipeline import Pipeline
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.request import TranscribeRequest
from portavox.settings import ScoreSettings
from portavox.text import ENGLISH
from portavox.transcriber import Transcriber
from portavox_models.results import Candidate, Style
from portavox_models.scoring.limits import ScoreLimits

Answer = TypeVar("Answer")
RowWork = Callable[[Row, Excerpt, Ticket, ResolvedRequest], Awaitable[Answer]]


class RowTask(NamedTuple):
    """A row, and the group of rows with which it shares the decoding of its file, if any."""

    row: Row
    group: int | None = None
    group_size: int = 1


class RowResult(NamedTuple, Generic[Answer]):
    answer: Answer  # what the `RowWork` returned
    audio_seconds: float
    warnings: list[str]


async def transcribe_row(row: Row, excerpt: Excerpt, ticket: Ticket, resolved: ResolvedRequest) -> str:
    """Return a row's transcript. Its warnings are added to the excerpt's."""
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
    """Score a row's text against its audio, and return the score, the transcript and the audio's seconds.

    A row beyond a default limit is scored in chunks. One beyond a limit that the user set is refused.
    """
    spelled = await asyncio.to_thread(ticket.model.normalize, row.text, style)
    if "max_score_characters" in settings.model_fields_set:
        ScoreLimits(characters=settings.max_score_characters, total_characters=sys.maxsize).check([spelled])
    is_long = await asyncio.to_thread(excerpt.is_longer_than, settings.max_score_seconds)
    if is_long or len(spelled) > settings.max_score_characters:
        candidates, transcription = await scoring.score_in_passages(
            excerpt, ticket, resolved, row.text, style
        )
    else:
        candidates, transcription = await scoring.transcribe_and_score(
            excerpt, ticket, resolved, [row.text], style
        )
    excerpt.add_warnings_of(transcription)
    return candidates[0], transcription.text, excerpt.seconds


def group_rows(rows: Sequence[Row], devices: int) -> list[list[RowTask]]:
    """Divide the rows into groups, each of which runs on one device.

    Rows that select parts of the same file form a group, in order of offset, so that the file is decoded once
    and few files are held decoded at a time. A group that exceeds one device's share of the rows is split.
    """
    rows_per_file = Counter(row.audio for row in rows)
    max_group_size = math.ceil(len(rows) / devices)
    # All rows of a shared file are sorted under one line number, which brings them together.
    shared_files = {row.audio: row.line for row in rows if row.offset and rows_per_file[row.audio] > 1}
    in_order = sorted(rows, key=lambda row: (shared_files.get(row.audio, row.line), row.offset))
    groups: list[list[RowTask]] = []
    for audio, file_rows in groupby(in_order, lambda row: row.audio):
        if audio not in shared_files:
            groups += [[RowTask(row)] for row in file_rows]
            continue
        while parts := list(islice(file_rows, max_group_size)):
            groups.append([RowTask(row, len(groups), len(parts)) for row in parts])
    return groups


def prepare_rows(
    work: RowWork[Answer],
    request: TranscribeRequest,
    row_languages: Collection[str],
    max_seconds: float,
    transcriber: Transcriber,
    _report_progress: object,
) -> Callable[[RowTask, Ticket], Awaitable[RowResult[Answer]]]:
    """Resolve the request for each language on one device, and return the function that runs a row there.

    A row whose language the model refuses runs without it, and gets a warning. Leaving such rows out would
    make the model look better than it is.
    """
    default = transcriber.resolve(request)
    resolved_by_language: dict[str | None, ResolvedRequest] = {}
    language_warnings: dict[str | None, str] = {}
    for language in row_languages:
        code = "en" if language.lower() in ENGLISH else language
        try:
            resolved_by_language[language] = transcriber.resolve(replace(request, languages=[code]))
        except RequestError as error:
            language_warnings[language] = f"The row's language was not used. {error}"

    decoded: dict[int | None, Decoded] = {}  # the file of each group that has rows left
    rows_done: Counter[int | None] = Counter()

    async def run_row(task: RowTask, ticket: Ticket) -> RowResult[Answer]:
        row, group, group_size = task
        try:
            if group is not None and group not in decoded:
                decoded[group] = Decoded(row.audio, transcriber.limits, request.track)
            async with opened(row.audio) as file:
                excerpt = Excerpt(
                    file, row, transcriber.limits, request.track, max_seconds, decoded.get(group)
                )
                answer = await work(row, excerpt, ticket, resolved_by_language.get(row.language, default))
        finally:
            rows_done[group] += 1
            if rows_done[group] == group_size and group in decoded:
                decoded.pop(group).close()
        warnings = [warning.message for warning in excerpt.warnings]
        if row.language in language_warnings:
            warnings.append(language_warnings[row.language])
        return RowResult(answer, excerpt.seconds, warnings)

    return run_row
