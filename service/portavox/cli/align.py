"""`portavox align`, which times the words of a script in a recording."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from portavox.cli.console import note, printable_json
from portavox.cli.options import LineCount, LineLength, Track
from portavox.formats.subtitles import DEFAULT_LINE_CHARACTERS, DEFAULT_LINE_COUNT
from portavox.settings import PipelineSettings
from portavox.text import decoded
from portavox_models.errors import InputError, PortavoxError


def align(
    settings: PipelineSettings,
    audio: Annotated[Path, typer.Argument(readable=False, help="A recording, or - for standard input.")],
    text_file: Annotated[Path, typer.Argument(readable=False, help="Its script, as plain text, or -.")],
    format: Annotated[Literal["json", "srt", "vtt"], typer.Option(help="What to write.")] = "json",
    max_line_length: LineLength = DEFAULT_LINE_CHARACTERS,
    max_line_count: LineCount = DEFAULT_LINE_COUNT,
    track: Track = None,
    language: Annotated[
        str, typer.Option(metavar="CODE", help="An ISO 639-1 code that the model knows.")
    ] = "",
) -> None:
    """Time every word of a script in a recording of any length. The result goes to stdout."""
    from portavox.cli.inputs import STANDARD_INPUT
    from portavox.pipeline.alignment.forced_alignment import checked_script
    from portavox.transcriber import Transcriber

    if audio == text_file == STANDARD_INPUT:
        raise PortavoxError("Only one of the recording and the script can come from standard input.")
    script = decoded(sys.stdin.buffer.read() if text_file == STANDARD_INPUT else text_file.read_bytes())
    if "\0" in script or script.startswith(("%PDF-", "{\\rtf")):
        raise PortavoxError(f"{text_file} is not plain text. Name the recording first, and then a text file.")
    script = checked_script(script.encode(errors="replace").decode())
    if audio != STANDARD_INPUT:
        audio.stat()  # report a missing file before any model is downloaded
    first_model = settings.for_each_model()[0]  # an ensemble cannot align
    with Transcriber(**first_model.as_keywords()) as transcriber:
        source = sys.stdin.buffer if audio == STANDARD_INPUT else audio
        try:
            aligned = transcriber.align(source, script, language=language, track=track)
        except InputError as error:
            raise PortavoxError(f"{audio}: {error}") from error
    if format == "json":
        output = printable_json(aligned.json(transcriber.model).decode())
    elif format == "srt":
        output = aligned.srt(max_line_length, max_line_count)
    else:
        output = aligned.vtt(max_line_length, max_line_count)
    sys.stdout.buffer.write(output.encode())
    sys.stdout.buffer.flush()
    for warning in aligned.warnings_for(format):
        note(f"portavox: {audio}: warning: {warning.message}")
    unspoken = [word for word in aligned.words if not word.found and any(map(str.isalnum, word.word))]
    if unspoken:
        note(f"portavox: {len(unspoken)} of {len(aligned.words)} words were not found in the recording")
    if seconds := sum(stretch.end - stretch.start for stretch in aligned.unscripted):
        note(f"portavox: {seconds:.1f} s of speech are not in the script")
