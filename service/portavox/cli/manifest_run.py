"""Runs a manifest for `evaluate`, `score` and `ensemble`, and reports progress and bad rows on stderr."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Generic

from portavox.cli.console import FILE_ERRORS, INTERRUPTED, note, progress_bar
from portavox.evaluation.dataset import Answer, RowResult, RowWork, group_rows, prepare_rows
from portavox.evaluation.manifests import Problem, Row, read_manifest
from portavox.request import TranscribeRequest
from portavox.server.multi_device.devices import devices_of
from portavox.server.multi_device.pool import open_pool
from portavox.settings import PipelineSettings
from portavox_models.errors import PortavoxError


@dataclass(frozen=True)
class ManifestRun(Generic[Answer]):
    """The answers for a manifest's usable rows, and what it took to get them."""

    answers: list[tuple[Row, Answer]]  # in the manifest's order, and never empty
    bad_rows: int
    exit_status: int
    audio_seconds: float
    seconds: float  # wall time, without loading the model
    model: str
    precision: str


def run_manifest(
    path: Path,
    settings: PipelineSettings,
    work: RowWork[Answer],
    track: int | None,
    max_seconds: float = math.inf,
    languages: Sequence[str] = (),
    keywords: Sequence[str] = (),
) -> ManifestRun[Answer]:
    """Do `work` on each row, and go on past those that fail. Ctrl-C keeps the rows that are done.

    `languages` are for the rows that name none.
    """
    manifest = read_manifest(path)
    for problem in manifest.problems:
        note(f"portavox: {path}, {problem}")
    if not manifest.rows:
        raise PortavoxError(f"No row of {path} could be used.")

    devices = devices_of(settings.device)[: len(manifest.rows)]
    groups = group_rows(manifest.rows, len(devices))
    request = TranscribeRequest(languages=languages, keywords=keywords, track=track)
    row_languages = {row.language for row in manifest.rows if row.language}
    prepare = partial(prepare_rows, work, request, row_languages, max_seconds)

    def report(row: Row, message: object) -> None:
        note(f"portavox: {path}, {Problem(row.line, f'{row.audio}: {message}')}")

    results: dict[Row, RowResult[Answer]] = {}
    bad_rows = len(manifest.problems)
    total_rows = len(manifest.rows) + len(manifest.problems)
    exit_status = 0
    with open_pool(settings, devices, prepare) as pool, progress_bar() as progress:
        start = time.perf_counter()
        outcomes = pool.run_each(groups, lambda _: 0)
        try:
            for task, outcome in progress.track(outcomes, len(manifest.rows), description="Rows"):
                try:
                    results[task.row] = outcome.result()
                except FILE_ERRORS as error:
                    report(task.row, error)
                    bad_rows += 1
                    continue
                for warning in results[task.row].warnings:
                    report(task.row, f"warning: {warning}")
        except KeyboardInterrupt:
            if not results:
                raise
            note(f"portavox: interrupted, so the results are those of {len(results)} of {total_rows} rows")
            exit_status = INTERRUPTED
        seconds = time.perf_counter() - start

    if not results:
        raise PortavoxError(f"No row of {path} could be used.")
    if bad_rows:
        note(f"portavox: {bad_rows} of {total_rows} rows were left out")
        exit_status = exit_status or 1
    answers = [(row, results[row].answer) for row in manifest.rows if row in results]
    audio_seconds = sum(result.audio_seconds for result in results.values())
    return ManifestRun(answers, bad_rows, exit_status, audio_seconds, seconds, pool.model, pool.precision)
