"""`portavox adapt`, which trains a model on a data set and writes the update as a new model."""

from pathlib import Path
from typing import Annotated

import typer

from portavox.cli.options import DefaultLanguages, Track
from portavox.settings import ModelSettings


def adapt(
    settings: ModelSettings,
    manifest: Annotated[Path, typer.Argument(help="JSON Lines, CSV or TSV, with audio paths and texts.")],
    output: Annotated[
        Path, typer.Option(metavar="DIR", file_okay=False, help="A new or empty folder, for --model.")
    ],
    guard: Annotated[
        Path | None,
        typer.Option(metavar="MANIFEST", help="Other recordings, on which the model must not get worse."),
    ] = None,
    layers: Annotated[
        int | None,
        typer.Option(min=1, metavar="NUMBER", help="How many top layers to adapt. Default: all."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    track: Track = None,
    language: DefaultLanguages = None,
) -> None:
    """Adapt a model to your own recordings, for an accent or for jargon."""
    from portavox.cli.adaptation_run import AdaptationRun

    report = AdaptationRun(settings, layers, track, language or []).run(manifest, output, guard)
    print(report.as_json() if as_json else report.as_text())
    if report.refusal:
        raise typer.Exit(1)
