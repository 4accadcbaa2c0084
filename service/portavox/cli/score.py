"""`portavox score`."""

import math
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from portavox.cli.console import json_line
from portavox.cli.options import Track
from portavox.manifests import Row
from portavox.settings import ScoreSettings
from portavox_models.score_limits import ScoreLimits

if TYPE_CHECKING:
    from portavox_models.results import Result

WEAKEST_WORDS = 3


def score(
    settings: ScoreSettings,
    manifest: Annotated[Path, typer.Argument(help="JSON Lines, CSV or TSV, with audio paths and texts.")],
    track: Track = None,
) -> None:
    """Rank a data set's rows by how badly their text fits their audio: one JSON line a row, worst first."""
    from portavox.cli.dataset import run_manifest, score_row

    limits = ScoreLimits(characters=settings.max_score_characters, total_characters=sys.maxsize)
    run = run_manifest(manifest, settings, partial(score_row, limits), track, settings.max_score_seconds)
    reports = [_report(row, *scored) for row, scored in run.answers]
    reports.sort(key=lambda report: -math.inf if report["loss"] is None else -report["loss"])
    sys.stdout.buffer.write("".join(map(json_line, reports)).encode())  # UTF-8, whatever the locale
    sys.stdout.buffer.flush()
    if run.status:
        raise typer.Exit(run.status)


def _report(row: Row, result: "Result", seconds: float) -> dict[str, Any]:
    [candidate] = result.candidates
    return {
        "line": row.line,
        "audio_filepath": str(row.audio),
        **({"offset": row.offset} if row.offset or row.duration else {}),
        "duration": seconds,
        "loss": candidate.loss,
        "loss_per_token": candidate.loss_per_token,
        "text": row.text,
        "heard": " ".join(result.transcript.text.split()),
        "weakest_words": [
            {"word": word.word, "start": word.start, "end": word.end, "confidence": word.confidence}
            for word in sorted(candidate.words, key=lambda word: word.confidence)[:WEAKEST_WORDS]
        ],
    }
