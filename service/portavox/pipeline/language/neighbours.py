"""Give each chunk the words of the chunks around it, whose language says what its own should be.

Only the model's first words are shared. So the result does not depend on which chunk the device ran first.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from portavox.formats.sentences import split_sentences
from portavox.pipeline.language.identifier import is_confident
from portavox_models.results import Word
from portavox_models.tasks import TranscribeResult

MAX_EARLIER_CHUNKS = 16
# A chunk stops waiting for the next one after this much pause, since all audio behind it stays in memory.
MAX_WAITED_PAUSE_SECONDS = 30.0

FutureWords = asyncio.Future[Sequence[Word]]


class Neighbours(NamedTuple):
    """The first words of one chunk, and of the chunks around it."""

    earlier: Sequence[FutureWords] = ()
    own: FutureWords | None = None
    later: FutureWords | None = None

    def for_excerpt(self) -> "Neighbours":
        """Return the neighbours of a part of this chunk, which has the chunk itself on both sides."""
        if self.own is None:
            return self
        return Neighbours(earlier=[*self.earlier, self.own], later=self.own)

    async def sentence_before(self) -> Sequence[Word] | None:
        """Return the last confident sentence before the chunk."""
        for words in reversed(self.earlier):
            if sentences := await _confident_sentences(words):
                return sentences[-1]
        return None

    async def sentence_after(self) -> Sequence[Word] | None:
        """Return the first confident sentence of the next chunk."""
        sentences = await _confident_sentences(self.later) if self.later else []
        return sentences[0] if sentences else None


class ChunkHistory:
    """The recent chunks of one channel or live session. With `looks_ahead`, each may wait for the next."""

    def __init__(self, looks_ahead: bool) -> None:
        self._looks_ahead = looks_ahead
        self._earlier: deque[FutureWords] = deque(maxlen=MAX_EARLIER_CHUNKS)
        self._next: FutureWords | None = None  # promised to the last chunk, before the next one exists
        self._pause_seconds = 0.0

    def peek(self) -> Neighbours:
        """Return the neighbours of a partial result, which does not itself join the history."""
        return Neighbours(tuple(self._earlier))

    def add(self, first_pass: asyncio.Future[TranscribeResult]) -> Neighbours:
        """Add the next chunk, and return its neighbours."""
        earlier = tuple(self._earlier)
        own = self._next or FutureWords()
        self._earlier.append(own)
        self._next = FutureWords() if self._looks_ahead else None
        self._pause_seconds = 0.0
        first_pass.add_done_callback(partial(_pass_words, own))
        return Neighbours(earlier, own, self._next)

    def add_pause(self, seconds: float) -> None:
        self._pause_seconds += seconds
        if self._pause_seconds > MAX_WAITED_PAUSE_SECONDS:
            self.stop_waiting()

    def stop_waiting(self) -> None:
        """Tell the last chunk that it has no later neighbour."""
        if self._next:
            self._next.set_result(())
            self._next = None


def _pass_words(words: FutureWords, first_pass: asyncio.Future[TranscribeResult]) -> None:
    """Resolve `words` from a finished task. A failed one counts as empty: its own chunk reports the error."""
    has_failed = first_pass.cancelled() or first_pass.exception()
    words.set_result(() if has_failed else first_pass.result().transcript.words)


async def _confident_sentences(words: FutureWords) -> list[Sequence[Word]]:
    return list(filter(is_confident, split_sentences(await asyncio.shield(words))))
