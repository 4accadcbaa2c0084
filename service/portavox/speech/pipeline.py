"""A recording's way through the engine: decode, cut, submit, stitch.

Decoding stays only a little ahead of the device, so memory does not grow with a recording's length.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Generator, Sequence
from contextlib import aclosing, suppress
from statistics import fmean
from typing import Literal

from portavox.audio import Limits, Recording
from portavox.engine import Ticket
from portavox.formats.transcription import Segment, Transcription, split_sentences
from portavox.settings import PipelineSettings
from portavox.speech.cutting import Cutter, Piece
from portavox.speech.stitching import Stitcher
from portavox.speech.voice import holds_speech
from portavox_models.results import SAMPLE_RATE, Job, Result, Word

DOUBTFUL = 0.7  # the mean confidence of a piece's words
SPARSE = 5  # letters a second; steady speech has twice as many

Channels = Literal["mix", "separate"]
ChannelPiece = tuple[int, Piece]


def audio_limits(settings: PipelineSettings) -> Limits:
    return Limits(
        settings.max_audio_seconds,
        settings.max_sample_rate,
        settings.max_channels,
        settings.max_separate_channels,
    )


async def transcribe(recording: Recording, ticket: Ticket, keywords: tuple[str, ...] = ()) -> Transcription:
    async with aclosing(stream(recording, ticket, keywords)) as parts:
        segments = [segment async for part in parts for segment in part]
    return Transcription(segments, recording.duration, recording.warnings)


async def stream(
    recording: Recording, ticket: Ticket, keywords: tuple[str, ...] = ()
) -> AsyncGenerator[list[Segment]]:
    """After each piece, the segments that it settles, in order of time. There may be none."""
    reader, transcript = _read(recording), _Transcript(recording)
    unsent: deque[ChannelPiece] = deque()
    sent: deque[tuple[int, Piece, asyncio.Future[Result]]] = deque()
    more = True
    try:
        while more or unsent or sent:
            if sent and (sent[0][2].done() or not ticket.has_room or not (more or unsent)):
                channel, piece, future = sent.popleft()
                yield transcript.add(channel, piece, await _spoken((await future).transcript.words, piece))
            elif unsent:
                channel, piece = unsent.popleft()
                new_seconds = (len(piece.waveform) - piece.shared) / SAMPLE_RATE
                job = Job(piece.waveform, keywords=keywords)
                sent.append((channel, piece, ticket.submit(job, seconds=new_seconds)))
            else:
                pieces, more = await asyncio.get_running_loop().run_in_executor(None, next, reader)
                unsent += pieces
        yield transcript.finish()
    finally:
        for _, _, future in sent:
            future.cancel()
        with suppress(ValueError):  # still running on its thread, which lets go of it after this step
            reader.close()


async def _spoken(words: Sequence[Word], piece: Piece) -> Sequence[Word]:
    """Models imagine a few doubtful words in music. Only then is the voice detector worth its cost."""
    pace = sum(len(word.word) for word in words) * SAMPLE_RATE / max(len(piece.waveform), 1)
    if not words or pace > SPARSE or fmean(word.confidence for word in words) > DOUBTFUL:
        return words
    return words if await asyncio.to_thread(holds_speech, piece.waveform) else ()


def _read(recording: Recording) -> Generator[tuple[list[ChannelPiece], bool]]:
    """The next few pieces, and whether more follow. A short clip takes one step."""
    cutters: defaultdict[int, Cutter] = defaultdict(Cutter)
    for block in recording.blocks():
        pieces = [
            (channel, piece) for channel, row in enumerate(block) for piece in cutters[channel].feed(row)
        ]
        if pieces:
            yield pieces, True
    yield [(channel, piece) for channel, cutter in cutters.items() for piece in cutter.last_pieces()], False


class _Transcript:
    """Holds each channel's segments back until no other channel can still have an earlier one."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._stitchers: defaultdict[int, Stitcher] = defaultdict(Stitcher)
        self._held: list[Segment] = []

    def add(self, channel: int, piece: Piece, heard: Sequence[Word]) -> list[Segment]:
        separate = self._recording.separate
        sentences = split_sentences(self._stitchers[channel].add(piece, heard))
        self._held += [Segment(words, piece.offset, channel if separate else None) for words in sentences]
        if not separate:
            return self.finish()
        self._held.sort(key=lambda segment: segment.start)
        settled = min(self._stitchers[other].settled for other in range(self._recording.channels))
        count = sum(segment.start < settled for segment in self._held)
        ready, self._held = self._held[:count], self._held[count:]
        return ready

    def finish(self) -> list[Segment]:
        ready, self._held = self._held, []
        return ready
