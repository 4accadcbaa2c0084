"""The work of `portavox transcribe`: several files at a time, so that they share batches."""

import asyncio
import json
import sys
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from portavox.audio import Recording
from portavox.cli.files import Input, write_whole
from portavox.engine import Engine
from portavox.formats import replies
from portavox.formats.transcription import Transcription
from portavox.hints import choose_language, spell_keywords
from portavox.settings import PipelineSettings
from portavox.speech import pipeline
from portavox_models.errors import InputError, OutOfMemoryError, PortavoxError

OPEN_BYTES = 32 << 20  # long files fill batches by themselves, and only cost memory side by side
MAX_OPEN_FILES = 128


@dataclass(frozen=True)
class Options:
    format: Literal["text", "json", "srt", "vtt"]
    keywords: tuple[str, ...]
    separate: bool
    track: int | None
    overwrite: bool
    labelled: bool  # say on standard output which file each result is of


async def transcribe_all(inputs: Sequence[Input], options: Options, settings: PipelineSettings) -> bool:
    """Whether every input was transcribed."""
    if not inputs:
        raise PortavoxError("No recordings were found.")
    wanted = []
    for item in inputs:
        if item.output and item.output.is_file() and not options.overwrite:
            _note(f"{item.path}: skipped, since {item.output} exists (see --overwrite)")
        else:
            wanted.append(item)
    if not wanted:
        return True
    async with Engine.open(settings) as engine:
        return await _Transcriber(engine, options, wanted).run()


class _Transcriber:
    def __init__(self, engine: Engine, options: Options, inputs: Sequence[Input]) -> None:
        self._engine, self._options, self._inputs = engine, options, inputs
        self._keywords = spell_keywords(options.keywords, engine.recognizer.normalize)
        self._detail = replies.Detail(choose_language((), engine.recognizer.languages), words=True)
        self._finished = self._failed = 0
        columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
        console = Console(stderr=True)
        self._progress = Progress(
            *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
        )
        self._bar = self._progress.add_task(f"0/{len(inputs)}", total=len(inputs))

    async def run(self) -> bool:
        most = min(2 * self._engine.settings.max_batch_size, MAX_OPEN_FILES)
        running: deque[tuple[Input, asyncio.Task[Transcription]]] = deque()
        with self._progress:
            try:
                for item in self._inputs:
                    running.append((item, asyncio.create_task(self._transcribe(item))))
                    while (
                        len(running) >= most or sum(later.size for later, _ in list(running)[1:]) > OPEN_BYTES
                    ):
                        await self._report(*running.popleft())
                while running:
                    await self._report(*running.popleft())
            finally:
                for _, task in running:
                    task.cancel()
                await asyncio.gather(*(task for _, task in running), return_exceptions=True)
        if self._failed and len(self._inputs) > 1:
            _note(f"portavox: {self._failed} of {len(self._inputs)} files failed")
        return not self._failed

    async def _transcribe(self, item: Input) -> Transcription:
        limits, segments, shown = pipeline.audio_limits(self._engine.settings), [], 0.0
        try:
            with await asyncio.to_thread(item.open) as file, self._engine.admit() as ticket:
                recording = Recording(
                    file, limits, separate=self._options.separate, track=self._options.track
                )
                work = pipeline.Pipeline(recording, ticket, self._keywords)
                async for part in work.stream():
                    segments += part
                    heard = segments[-1].end / recording.duration * recording.progress if segments else 0
                    self._progress.advance(self._bar, heard - shown)
                    shown = heard
        finally:
            self._progress.advance(self._bar, 1 - shown)
        return work.transcription

    async def _report(self, item: Input, task: asyncio.Task[Transcription]) -> None:
        self._finished += 1
        count = f"{self._finished}/{len(self._inputs)}"
        try:
            transcription = await task
            text = self._render(item, transcription)
            if item.output:
                write_whole(item.output, text)
        except (InputError, OutOfMemoryError, OSError) as error:
            self._failed += 1
            _note(f"portavox: {item.path}: {_cause(item, error)}")
        else:
            for warning in transcription.warnings:
                _note(f"portavox: {item.path}: warning: {warning.message}")
            if self._progress.disable:
                _note(f"[{count}] {item.path} ({transcription.duration:.1f} s)")
            if not item.output:
                self._print(text)
        self._progress.update(self._bar, description=count)

    def _render(self, item: Input, transcription: Transcription) -> str:
        form = self._options.format
        if form == "json":
            body = {"file": str(item.path), **replies.reply(transcription, self._detail, verbose=True)}
            # A file's name may not be UTF-8. Its odd bytes become JSON escapes.
            return json.dumps(body, ensure_ascii=False).encode(errors="backslashreplace").decode() + "\n"
        text = replies.render(transcription, form, self._detail)
        if item.output or not self._options.labelled:
            return text
        if form == "text":
            return "".join(f"{item.path}: {line}\n" for line in text.splitlines())
        return f"==> {item.path} <==\n{text}"

    def _print(self, text: str) -> None:
        if sys.stdout.isatty() and not self._progress.disable:
            self._progress.console.out(text, end="", highlight=False)
        else:
            sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
            sys.stdout.buffer.flush()


def _note(line: str) -> None:
    print(line, file=sys.stderr)  # while the bar shows, rich puts this above it


def _cause(item: Input, error: Exception) -> str:
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    elsewhere = error.filename and str(error.filename) != str(item.path)
    return f"{error.strerror}: {error.filename}" if elsewhere else error.strerror
