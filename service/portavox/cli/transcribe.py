"""`portavox transcribe`."""

import asyncio
import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from portavox.cli.options import Track
from portavox.settings import PipelineSettings
from portavox_models.errors import PortavoxError


def transcribe(
    settings: PipelineSettings,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FILE", readable=False, help="Recordings, folders of them, or - for standard input."
        ),
    ] = None,
    format: Annotated[Literal["text", "json", "srt", "vtt"], typer.Option(help="What to write.")] = "text",
    output_dir: Annotated[
        Path | None, typer.Option(file_okay=False, help="Write a file for each input into this folder.")
    ] = None,
    beside: Annotated[bool, typer.Option("--beside", help="Write a file beside each input.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that already exist.")] = False,
    keyword: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="A name or term to favour. Repeat it.")
    ] = None,
    channels: Annotated[
        Literal["mix", "separate"], typer.Option(help="separate transcribes and labels each channel.")
    ] = "mix",
    track: Track = None,
) -> None:
    """Transcribe recordings of any length. Results go to stdout, progress to stderr."""
    from portavox.cli.files import STANDARD_INPUT, find_inputs, name_outputs
    from portavox.cli.transcriber import Options, transcribe_all

    if beside and output_dir:
        raise PortavoxError("Give --beside or --output-dir, not both.")
    if not files and sys.stdin.isatty():
        raise PortavoxError("Name a recording or a folder, or pipe a recording in.")
    files = files or [STANDARD_INPUT]
    if not any(path == STANDARD_INPUT or os.path.lexists(path) for path in files):  # before any download
        raise PortavoxError(f"{', '.join(map(str, files))}: No such file or directory")
    inputs = find_inputs(files)
    if beside or output_dir:
        inputs = name_outputs(inputs, "txt" if format == "text" else format, output_dir)
    several = len(files) > 1 or any(item.path != files[0] for item in inputs)
    options = Options(
        format, tuple(keyword or ()), channels == "separate", track, overwrite, labelled=several
    )
    if not asyncio.run(transcribe_all(inputs, options, settings)):
        raise typer.Exit(1)
