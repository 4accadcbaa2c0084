"""`portavox transcribe`."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from portavox.cli.console import note
from portavox.cli.options import Track
from portavox.settings import PipelineSettings
from portavox_models.errors import PortavoxError

if TYPE_CHECKING:
    from portavox.cli.files import Input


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
    language: Annotated[
        str, typer.Option(metavar="CODE", help="An ISO 639-1 code that the model knows.")
    ] = "",
) -> None:
    """Transcribe recordings of any length. Results go to stdout, progress to stderr."""
    from portavox.cli.files import STANDARD_INPUT, find_inputs
    from portavox.cli.outputs import name_outputs
    from portavox.cli.results import Results
    from portavox.transcriber import Transcriber

    if beside and output_dir:
        raise PortavoxError("Give --beside or --output-dir, not both.")
    if not files and sys.stdin.isatty():
        raise PortavoxError("Name a recording or a folder, or pipe a recording in.")
    files = files or [STANDARD_INPUT]
    if not any(path == STANDARD_INPUT or os.path.lexists(path) for path in files):  # before any download
        raise PortavoxError(f"{', '.join(map(str, files))}: No such file or directory")
    if not (inputs := find_inputs(files)):
        raise PortavoxError("No recordings were found.")
    if beside or output_dir:
        inputs = name_outputs(inputs, "txt" if format == "text" else format, output_dir)
    several = len(files) > 1 or any(item.path != files[0] for item in inputs)
    if not (inputs := inputs if overwrite else list(_unwritten(inputs))):
        return
    results = Results(inputs, format, labelled=several)
    with Transcriber(**settings.as_keywords()) as transcriber:
        results.gather(transcriber, transcriber.options([language], keyword or (), channels, track))
    if results.failed and len(inputs) > 1:
        note(f"portavox: {results.failed} of {len(inputs)} files failed")
    if results.failed:
        raise typer.Exit(1)


def _unwritten(inputs: Sequence["Input"]) -> Iterator["Input"]:
    """Those that have no text yet. One whose name was taken by another recording gets its long name."""
    from portavox.cli.outputs import is_text_of

    taken = {item.output for item in inputs}
    for item in inputs:
        output = item.output
        if output and output.is_file() and is_text_of(output, item.path) is False:
            output = output.with_name(item.name.name + output.suffix)
            if output in taken or (output.is_file() and is_text_of(output, item.path) is False):
                raise PortavoxError(
                    f"{output} is the text of another recording than {item.path} (see --overwrite)"
                )
            note(f"{item.path}: {item.output} is the text of another recording, so its own is {output}")
        if output and output.is_file():
            doubt = "" if is_text_of(output, item.path) else ", though it may be another recording's text"
            note(f"{item.path}: skipped, since {output} exists{doubt} (see --overwrite)")
        else:
            yield replace(item, output=output)
