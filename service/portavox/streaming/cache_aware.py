"""A live turn for a model that was trained for streaming: each chunk is encoded once, when it is whole.

The model never revises a token, so every word but the last is stable at once. At a pause the unfinished chunk
is decoded as if the turn had ended, so that the final transcript is ready if it has.
"""

import asyncio
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from portavox.engine import Lane
from portavox.pipeline.language.chinese_script import conversion_for
from portavox.pipeline.repair.config import RepairConfig
from portavox.pipeline.repair.stage import repair
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.pipeline.stage import WordUpdates
from portavox.pipeline.words import shift_into
from portavox.streaming.semantic_endpointing import find_long_turn_end
from portavox.streaming.turn import Split, Turn, TurnContext
from portavox.transcript import UNDETERMINED, Span
from portavox_models.results import SAMPLE_RATE, Waveform, Word
from portavox_models.tasks import StreamStep, StreamStepResult

if TYPE_CHECKING:
    from portavox_models.stream import Stream

FEED_SAMPLES = SAMPLE_RATE  # the stream gets at most this much at a time, and the rest is the backlog
KEPT_SAMPLES = 5 * SAMPLE_RATE  # of the audio that it has had, since a long turn may be cut within them
KEPT_WORDLESS_SAMPLES = 30 * SAMPLE_RATE  # until the first word, to be checked for speech if none comes
_SAMPLE_BYTES = np.dtype(np.float32).itemsize


def can_stream(resolved: ResolvedRequest) -> bool:
    """Return whether a request can be streamed, or needs something that works only on whole hypotheses."""
    wants_traditional_chinese = conversion_for(resolved.request.languages) not in (None, "t2s")
    needs_redecoding = resolved.keywords or resolved.members or wants_traditional_chinese
    return resolved.model.capabilities.streaming and not needs_redecoding


class _Handover(NamedTuple):
    """What a turn that was cut leaves to the next, which goes on with its stream."""

    stream: "Stream"
    start_sample: int  # of the next turn, in the stream
    words: Sequence[Word]  # that are stable and belong to the next turn, timed from the start of the stream


class CacheAwareTurn(Turn):
    """Runs one `StreamStep` at a time, so that the steps stay in order and any of them can be retried."""

    def __init__(self, number: int, context: TurnContext) -> None:
        super().__init__(number, context)
        self._ticket = context.ticket
        self._final_lane = context.final_lane
        self._changed = asyncio.Event()  # wakes `stable_words`
        self._is_over = False  # whether `stable_words` has returned or failed
        self._audio = bytearray()  # the end of the turn
        self._fed_samples = 0  # how much of the turn the stream has had
        self._start_sample = 0  # of the turn, in its stream
        self._handover: _Handover | None = None
        self._pause_start: int | None = None
        # The pause, and the length of the turn, at which `unstable_words` last covered all the audio.
        self._flushed_pause: int | None = None
        self._flushed_samples = 0
        self._words_at_pause: asyncio.Future[Sequence[Word]] | None = None  # while the session waits for them

    @property
    def backlog_seconds(self) -> float:
        return 0 if self._is_over else max(0, self.samples - self._fed_samples) / SAMPLE_RATE

    def add(self, block: Waveform, pause_start: int | None = None) -> None:
        self.samples += len(block)
        self._pause_start = pause_start
        if not self._is_over:
            self._audio += block.tobytes()
        self._changed.set()

    def end(self, discard: bool = False) -> None:
        self.discarded = discard
        self.ended.set()
        self._changed.set()

    def cut(self, seconds: float) -> Waveform | None:
        sample = round(seconds * SAMPLE_RATE)
        if not self._first_held_sample <= sample <= self._fed_samples:
            return None
        rest = self._held_audio(sample, self.samples)
        self.samples = sample
        self.end()
        return rest

    async def words_at_pause(self) -> Sequence[Word]:
        if self._is_over:
            return ()
        self._words_at_pause = asyncio.get_running_loop().create_future()
        self._changed.set()
        return await self._words_at_pause

    def stable_words(self, previous: Turn | None, split: Split) -> WordUpdates:
        handover = None
        if isinstance(previous, CacheAwareTurn):
            handover, previous._handover = previous._handover, None
            if previous.resolved.model is not self.resolved.model or previous._language != self._language:
                handover = None
        return self._transcribe(handover, split)

    @property
    def _language(self) -> str | None:
        return None if self.resolved.language == UNDETERMINED else self.resolved.language

    @property
    def _first_held_sample(self) -> int:
        return self.samples - len(self._audio) // _SAMPLE_BYTES

    async def _transcribe(self, handover: _Handover | None, split: Split) -> WordUpdates:
        """Yield the stable words. Only this generator holds the stream, so its cache is freed at the end."""
        try:
            stream, self._start_sample, words = handover or (
                self.resolved.model.open_stream(self._language),
                0,
                (),
            )
            self._fed_samples = stream.samples - self._start_sample
            latest_stable = self._on_turn_clock(words)
            self._show_last_word(stream)
            yield latest_stable
            while not self.discarded:
                if step := stream.next_step():
                    words = stream.accept(step, await self._run(step))
                    stable = self._on_turn_clock(words)
                    self._show_last_word(stream)
                    sentence_end = find_long_turn_end([*stable, *self.unstable_words], stable)
                    if sentence_end and split(sentence_end.time):
                        count = sentence_end.word_count
                        self._handover = _Handover(stream, self._start_sample + self.samples, words[count:])
                        self.unstable_words = ()
                        yield stable[:count]
                        return
                    latest_stable = stable or latest_stable
                    yield stable
                elif self._fed_samples < self.samples:
                    self._feed(stream)
                elif self._needs_flush():
                    await self._flush(stream)
                    yield ()
                elif self.ended.is_set():
                    words, self.unstable_words = self.unstable_words, ()
                    if not (latest_stable or words) and self.resolved.settings.repair:
                        self.missed = await self._find_speech()
                    yield words
                    return
                else:
                    self._answer_words_at_pause([*latest_stable, *self.unstable_words])
                    self._changed.clear()
                    await self._changed.wait()
        finally:
            self._is_over = True
            self._audio.clear()
            self._answer_words_at_pause(())

    def _feed(self, stream: "Stream") -> None:
        end = min(self.samples, self._fed_samples + FEED_SAMPLES)
        stream.feed(self._held_audio(self._fed_samples, end))
        self._fed_samples = end
        kept = KEPT_SAMPLES if stream.last_word else KEPT_WORDLESS_SAMPLES
        del self._audio[: max(0, end - kept - self._first_held_sample) * _SAMPLE_BYTES]

    def _show_last_word(self, stream: "Stream") -> None:
        self.unstable_words = self._on_turn_clock([stream.last_word] if stream.last_word else [])

    async def _find_speech(self) -> list[Span]:
        """Return where the held audio has speech, for a turn that got no words at all.

        Gaps between words are not checked, since a streaming model may emit a word well after its sound.
        """
        first = self._first_held_sample
        text = await repair(RepairConfig(), self._held_audio(first, self.samples), words=())
        return [Span(start + first / SAMPLE_RATE, end + first / SAMPLE_RATE) for start, end in text.missed]

    def _held_audio(self, start: int, end: int) -> Waveform:
        first, last = ((sample - self._first_held_sample) * _SAMPLE_BYTES for sample in (start, end))
        return np.frombuffer(self._audio[first:last], np.float32)

    def _needs_flush(self) -> bool:
        """Return whether the audio after the last whole chunk should be decoded now."""
        is_new_pause = self._pause_start not in (None, self._flushed_pause)
        is_wanted = is_new_pause or self.ended.is_set() or self._words_at_pause is not None
        return is_wanted and self._flushed_samples < self.samples

    async def _flush(self, stream: "Stream") -> None:
        """Set `unstable_words` to all that would follow the stable words if the turn ended here."""
        self._flushed_pause, self._flushed_samples = self._pause_start, self.samples
        step = stream.last_step()
        self.unstable_words = self._on_turn_clock(stream.last_words(await self._run(step) if step else None))

    def _run(self, step: StreamStep) -> asyncio.Future[StreamStepResult]:
        """Queue a step. A client that is sending a file, far ahead of real time, waits like one."""
        lane = self._final_lane()
        return self._ticket.submit(step, Lane.STREAM if lane is Lane.FINAL else lane, self.resolved.model)

    def _on_turn_clock(self, words: Sequence[Word]) -> Sequence[Word]:
        return shift_into(words, Span(0, math.inf), padding=self._start_sample / SAMPLE_RATE)

    def _answer_words_at_pause(self, words: Sequence[Word]) -> None:
        if self._words_at_pause and not self._words_at_pause.done():
            self._words_at_pause.set_result(words)
        self._words_at_pause = None
