"""Re-decoding: how a model that cannot stream transcribes a live turn while it grows.

The end of the turn is transcribed again and again, starting a little before its first unstable word, which
keeps the cost of each partial result from growing with the turn. At a pause the turn is transcribed as if it
had ended, so that the final transcript is ready if it has.
"""

import asyncio
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from portavox.engine import Lane
from portavox.pipeline.chunking import MIN_PAUSE_SECONDS, Chunk, Chunker, ChunkResult
from portavox.pipeline.pipeline import create_chunk_transcriber
from portavox.pipeline.stage import WordUpdates
from portavox.streaming.left_context import (
    WITHIN_TURN_START_SECONDS,
    PreviousTurn,
    context_audio,
    quietest_start,
)
from portavox.streaming.partials import Speculation, Speculator
from portavox.streaming.semantic_endpointing import drop_hallucinated_ending, find_long_turn_end
from portavox.streaming.stable_prefix import UNCONFIDENT_DELAY_SECONDS, StablePrefix
from portavox.streaming.turn import Split, Turn, TurnContext
from portavox.transcript import Span
from portavox_models.results import SAMPLE_RATE, Waveform, Word

# The stable prefix stalls if partials skip some speech or are dropped. Once it is this far behind, the next
# partial gets the checks of a final transcript, and its words are accepted without a second one agreeing.
MAX_STALL_SECONDS = 6.0
MIN_WORDS_TO_REJECT_CONTEXT = 4  # a shorter partial result says too little about the previous turn's effect


class RedecodingTurn(Turn):
    """A turn whose words become stable when successive transcriptions of its end agree on them."""

    def __init__(self, number: int, context: TurnContext) -> None:
        super().__init__(number, context)
        self._transcriber = create_chunk_transcriber(
            context.ticket, context.resolved, context.stages, context.channel
        )
        self._pacer = context.pacer
        self._final_lane = context.final_lane
        self._changed = asyncio.Event()  # wakes `stable_words`
        self._failed = False

        self._chunker = self.resolved.create_chunker()  # holds the audio that is not yet in a complete chunk
        self._chunks: deque[Chunk] = deque()  # complete, and not yet transcribed
        self._pause_start: int | None = None
        self._previous_turn: PreviousTurn | None = None  # while it is in use as left context
        self._audio_for_next_turn: Waveform = np.empty(0, np.float32)

        self._prefix = StablePrefix()
        self._last_stable_word: Word | None = None
        self._speculator = Speculator(
            self._transcriber,
            self._pacer,
            lambda: self._with_left_context(self._chunker.held()),
            self._changed.set,
        )
        self._shown_early_final: Speculation | None = None  # the last one that gave `unstable_words`
        self._words_at_pause: asyncio.Future[Sequence[Word]] | None = None  # while the session waits for them

    @property
    def backlog_seconds(self) -> float:
        return sum(len(chunk.waveform) for chunk in self._chunks) / SAMPLE_RATE

    @property
    def context_for_next_turn(self) -> PreviousTurn | None:
        """Return the end of this turn as left context. It is only complete once `stable_words` has ended."""
        if self._failed or self.discarded or not self._last_stable_word:
            return None
        return PreviousTurn.create(self._audio_for_next_turn, self._last_stable_word, self.seconds)

    def add(self, block: Waveform, pause_start: int | None = None) -> None:
        self.samples += len(block)
        self._pause_start = pause_start
        if len(block) and not self._failed:
            self._chunks += self._chunker.feed(block)
        self._changed.set()

    def end(self, discard: bool = False) -> None:
        self.discarded = discard
        if discard:
            self._chunks.clear()
        elif not self._failed:
            self._audio_for_next_turn = context_audio(self._chunker.held().waveform)
            self._chunks += self._chunker.finish()
        self._close()

    def cut(self, seconds: float) -> Waveform | None:
        held = self._chunker.held()
        kept_samples = round(seconds * SAMPLE_RATE) - held.offset
        if kept_samples < 0:
            return None  # the audio at that time is already in a complete chunk
        self._audio_for_next_turn = context_audio(held.waveform[:kept_samples])
        self.samples = held.offset + kept_samples
        self.missed = [span for span in self.missed if span.start < seconds]
        self._close()
        return held.waveform[kept_samples:]

    async def words_at_pause(self) -> Sequence[Word]:
        if self._failed:
            return ()
        self._words_at_pause = asyncio.get_running_loop().create_future()
        self._changed.set()
        return await self._words_at_pause

    async def stable_words(self, previous: Turn | None, split: Split) -> WordUpdates:
        # Left context may call for a second attempt, which is not worth a whole window.
        if isinstance(previous, RedecodingTurn) and self.follows_closely and not self.resolved.window_seconds:
            self._restart_with(previous.context_for_next_turn)
        self._pacer.begin_turn()
        try:
            while self._chunks or not self.ended.is_set():
                if self._chunks:
                    yield self._publish(await self._transcribe_chunk(self._chunks.popleft()))
                elif speculation := self._speculator.take_finished(self._pause_start):
                    yield self._publish(self._accept_partial(speculation, split))
                elif self._show_early_final():
                    yield self._publish(())
                else:
                    self._speculate()
                    self._changed.clear()
                    await self._changed.wait()
        except (Exception, GeneratorExit):  # the second means that a stage has refused its words
            self._failed = True
            self._chunks.clear()
            raise
        finally:
            self._speculator.cancel_all()
            self._shown_early_final = None
            self._answer_words_at_pause(None)

    def _close(self) -> None:
        self._chunker = Chunker()  # frees the held audio
        self.ended.set()
        self._changed.set()

    def _speculate(self) -> None:
        """Start an early final if the speaker has paused, or else a partial if one is due."""
        speculator = self._speculator
        early_result = speculator.early_final.result if speculator.early_final else None
        if early_result and self._is_context_harmful(early_result):
            self._restart_with(None)
        # Most pauses do not end the turn, so an early final is skipped if it would delay other sessions.
        is_crowded = self._pacer.is_busy and self._transcriber.ticket.is_among_sessions
        wants_early_final = self._words_at_pause is not None or not is_crowded
        if self._pause_start is not None and not speculator.early_final and wants_early_final:
            speculator.start_early_final(self._pause_start, self._final_lane())
        if not speculator.early_final:
            self._answer_words_at_pause(None)
            stall_seconds = speculator.previous_partial_samples / SAMPLE_RATE - self._prefix.stable_until
            # Outside the partials' lane, a task is never dropped and its skipped speech is retried.
            lane = Lane.UPLOAD if stall_seconds > MAX_STALL_SECONDS else Lane.PARTIAL
            speculator.start_partial_if_due(self.samples, lane)
        elif speculator.early_final.task.done():
            self._answer_words_at_pause(speculator.early_final.result)

    def _show_early_final(self) -> bool:
        """Take the unstable words from an early final that has just finished, and return whether one has."""
        early_final = self._speculator.early_final
        if not early_final or not early_final.result or early_final is self._shown_early_final:
            return False
        self._shown_early_final = early_final
        self._guess_from(early_final.result)
        return True

    def _guess_from(self, result: ChunkResult) -> None:
        self.unstable_words = self._prefix.new_words(drop_hallucinated_ending(result.words))

    def _answer_words_at_pause(self, result: ChunkResult | None) -> None:
        """Give a caller who waits in `words_at_pause` this turn's words from an early final, or none."""
        if self._words_at_pause and not self._words_at_pause.done():
            own_words = [word for word in result.words if word.end > 0] if result else []
            self._words_at_pause.set_result(drop_hallucinated_ending(own_words))
        self._words_at_pause = None

    def _accept_partial(self, speculation: Speculation, split: Split) -> Sequence[Word]:
        """Return the words that a partial result makes stable, and end a long turn at a sentence's end."""
        result = speculation.result
        if not result:
            return ()
        end = result.span.end
        self._guess_from(result)
        if self._is_context_harmful(result, ignore_last_word=speculation.skips_retries):
            has_enough_words = len(self._prefix.new_words(result.words)) >= MIN_WORDS_TO_REJECT_CONTEXT
            if has_enough_words or end >= MIN_PAUSE_SECONDS:
                self._restart_with(None)
            return ()
        if not speculation.skips_retries and end - self._prefix.stable_until > MAX_STALL_SECONDS:
            words = self._finalize(result, until=end - UNCONFIDENT_DELAY_SECONDS)
        else:
            words = self._prefix.update(result.words, end, result.missed)
        sentence_end = find_long_turn_end(result.words, words)
        if sentence_end and split(sentence_end.time):
            return words[: sentence_end.word_count]
        return words

    async def _transcribe_chunk(self, chunk: Chunk) -> Sequence[Word]:
        """Return the final words of a complete chunk, from a speculation if one covers it."""
        is_last = self.ended.is_set() and not self._chunks
        speculation = self._speculator.take_covering(chunk, self._pause_start) if is_last else None
        self._speculator.cancel_all()
        if not is_last and self._prefix.stable_until >= chunk.own.end:
            return ()  # partial results have already given all its words
        result = await speculation.as_final(self._final_lane()) if speculation else None
        if not result:
            result = await self._transcriber.transcribe(self._with_left_context(chunk), self._final_lane())
        if self._is_context_harmful(result):
            self._restart_with(None)
            result = await self._transcriber.transcribe(self._with_left_context(chunk), self._final_lane())
        return self._finalize(result, until=math.inf if is_last else chunk.own.end)

    def _finalize(self, result: ChunkResult, until: float) -> Sequence[Word]:
        """Accept a result's new words that start before `until`, and note the speech that it missed there."""
        unstable = Span(self._prefix.stable_until, until)
        missed = (span for span in result.missed if span.within(unstable).seconds > 0)
        self.missed += [span.within(Span(0, until)) for span in missed]
        return self._prefix.finalize(drop_hallucinated_ending(result.words), until)

    def _is_context_harmful(self, result: ChunkResult, ignore_last_word: bool = False) -> bool:
        """Return whether a result that began with the previous turn's audio should be retried without it.

        `ignore_last_word` is for audio that may stop inside a word, which then has low confidence.
        """
        if not self._previous_turn or self._last_stable_word or result.span.start >= 0:
            return False
        new_words = self._prefix.new_words(result.words)
        if ignore_last_word:
            new_words = new_words[:-1]
        return self._previous_turn.is_harmful(result.words, new_words)

    def _restart_with(self, previous_turn: PreviousTurn | None) -> None:
        """Start transcribing afresh, with this left context. It must be called before any word is stable."""
        self._previous_turn = previous_turn
        self._prefix = StablePrefix(previous_turn.last_word if previous_turn else None)
        self._speculator.cancel_all()

    def _with_left_context(self, chunk: Chunk) -> Chunk:
        """Return the part of a chunk whose words are not yet stable, with some earlier audio before it."""
        if self._previous_turn and chunk.offset == 0:
            chunk = self._previous_turn.prepend_to(chunk)
        first_unstable = round(min(self._prefix.stable_until, chunk.span.end) * SAMPLE_RATE)
        skipped = quietest_start(chunk.waveform, WITHIN_TURN_START_SECONDS, first_unstable - chunk.offset)
        start = chunk.offset + skipped
        last_word_end = round(self._last_stable_word.end * SAMPLE_RATE) if self._last_stable_word else 0
        context_samples = max(0, last_word_end - start)
        return replace(
            chunk, waveform=chunk.waveform[skipped:], offset=start, context_samples=context_samples
        )

    def _publish(self, words: Sequence[Word]) -> Sequence[Word]:
        """Note the newly stable words, which are no longer among the unstable ones, and return them."""
        if words:
            self._last_stable_word = words[-1]
            self.unstable_words = self._prefix.new_words(self.unstable_words)
        self.unstable_words = _within_turn(self.unstable_words)
        return _within_turn(words)


def _within_turn(words: Sequence[Word]) -> list[Word]:
    """Return the words with no start before the turn's own, which left context can give them."""
    return [replace(word, start=max(word.start, 0.0)) for word in words]
