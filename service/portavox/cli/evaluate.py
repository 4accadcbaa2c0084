"""`portavox evaluate`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from portavox.cli.options import Track
from portavox.manifests import Row
from portavox.settings import PipelineSettings
from portavox.text import comparable

if TYPE_CHECKING:
    from portavox.audio import Recording
    from portavox.engine import Engine, Ticket

_SUMMARY = """\
WER   {percent} ({substitutions} substituted, {deletions} deleted, {insertions} inserted; {words} words)
RTFx  {rtfx:.1f} ({audio_seconds:.1f} s of audio in {seconds:.1f} s; {rows} rows; {model} in {precision})"""


def evaluate(
    settings: PipelineSettings,
    manifest: Annotated[Path, typer.Argument(help="JSON Lines, CSV or TSV, with audio paths and texts.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    track: Track = None,
) -> None:
    """Measure the word error rate and the speed on a data set."""
    import jiwer

    from portavox.cli.dataset import run_manifest

    run = run_manifest(manifest, settings, _hear, track)
    references = [comparable(row.text) for row, _ in run.answers]
    counts = jiwer.process_words(references, [comparable(heard) for _, heard in run.answers])
    words = counts.hits + counts.substitutions + counts.deletions
    report = {
        "wer": counts.wer if words else None,
        "rtfx": run.audio_seconds / run.seconds,
        "words": words,
        "substitutions": counts.substitutions,
        "deletions": counts.deletions,
        "insertions": counts.insertions,
        "rows": len(run.answers),
        "bad_rows": run.bad_rows,
        "audio_seconds": round(run.audio_seconds, 3),
        "seconds": round(run.seconds, 3),
        "model": run.model,
        "precision": run.precision,
    }
    percent = f"{counts.wer:.2%}" if words else "unknown"
    print(json.dumps(report) if as_json else _SUMMARY.format(percent=percent, **report))
    if run.bad_rows:
        raise typer.Exit(1)


async def _hear(_row: Row, recording: "Recording", _engine: "Engine", ticket: "Ticket") -> str:
    from portavox.speech import pipeline

    return (await pipeline.transcribe(recording, ticket)).text
