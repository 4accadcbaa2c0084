"""`portavox score`."""

import json
import math
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from portavox.cli.options import Track
from portavox.manifests import Row
from portavox.settings import ScoreSettings
from portavox_models.score_limits import ScoreLimits

if TYPE_CHECKING:
    from portavox.audio import Recording
    from portavox.engine import Ticket

WEAKEST_WORDS = 3


def score(
    settings: ScoreSettings,
    manifest: Annotated[Path, typer.Argument(help="JSON Lines, CSV or TSV, with audio paths and texts.")],
    track: Track = None,
) -> None:
    """Rank a data set's rows by how badly their text fits their audio: one JSON line a row, worst first."""
    from portavox.cli.dataset import run_manifest

    limits = ScoreLimits(characters=settings.max_score_characters, total_characters=sys.maxsize)
    run = run_manifest(manifest, settings, partial(_score_row, limits), track, settings.max_score_seconds)
    reports = [report for _, report in run.answers]
    reports.sort(key=lambda report: -math.inf if report["loss"] is None else -report["loss"])
    for report in reports:
        # JSON Lines is UTF-8 whatever the locale. The odd bytes of a file's name become escapes.
        sys.stdout.buffer.write(
            json.dumps(report, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
        )
    sys.stdout.buffer.flush()
    if run.bad_rows:
        raise typer.Exit(1)


async def _score_row(
    limits: ScoreLimits, row: Row, recording: "Recording", ticket: "Ticket"
) -> dict[str, Any]:
    from portavox.speech import scoring

    limits.check([ticket.model.normalize(row.text)])
    result, seconds = await scoring.score(recording, ticket, [row.text], transcribe=True)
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
