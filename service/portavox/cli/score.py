"""`portavox score`, which ranks a data set's rows by how badly their text fits their audio."""

import math
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from portavox.cli.console import json_line
from portavox.cli.options import DefaultLanguages, Keywords, Track
from portavox.evaluation.manifests import Row
from portavox.settings import ScoreSettings

if TYPE_CHECKING:
    from portavox_models.results import Candidate

MAX_WEAKEST_WORDS = 3  # the least confident words that are listed for a row


def score(
    settings: ScoreSettings,
    manifest: Annotated[Path, typer.Argument(help="JSON Lines, CSV or TSV, with audio paths and texts.")],
    style: Annotated[
        Literal["exact", "ignore"],
        typer.Option(help="With ignore, case, punctuation and digits cost nothing."),
    ] = "exact",
    track: Track = None,
    keyword: Keywords = None,
    language: DefaultLanguages = None,
) -> None:
    """Rank a data set's rows by how badly their text fits their audio: one JSON line a row, worst first."""
    from portavox.cli.manifest_run import run_manifest
    from portavox.evaluation.dataset import score_row

    settings = settings.for_each_model()[0]  # an ensemble cannot score
    max_seconds = settings.max_score_seconds if "max_score_seconds" in settings.model_fields_set else math.inf
    work = partial(score_row, settings, style)
    run = run_manifest(manifest, settings, work, track, max_seconds, language or [], keyword or [])
    reports = [_report(row, *scored, style) for row, scored in run.answers]
    # A loss of None means that the text cannot fit the audio at all, so those rows come first.
    reports.sort(key=lambda report: -math.inf if report["loss"] is None else -report["loss"])
    sys.stdout.buffer.write("".join(map(json_line, reports)).encode())  # UTF-8, whatever the locale
    sys.stdout.buffer.flush()
    if run.exit_status:
        raise typer.Exit(run.exit_status)


def _report(row: Row, candidate: "Candidate", transcript: str, seconds: float, style: str) -> dict[str, Any]:
    """Return a row's line of output."""
    return {
        "line": row.line,
        "audio_filepath": str(row.audio),
        **({"offset": row.offset} if row.offset or row.duration else {}),
        "duration": seconds,
        "loss": candidate.loss,
        "loss_per_token": candidate.loss_per_token,
        "text": row.text,
        "heard": " ".join(transcript.split()),
        "weakest_words": [
            {"word": word.word, "start": word.start, "end": word.end, "confidence": word.confidence}
            for word in sorted(candidate.words, key=lambda word: word.confidence)[:MAX_WEAKEST_WORDS]
        ],
        **({"unscripted": list(map(asdict, candidate.unscripted))} if style == "ignore" else {}),
    }
