"""What was first heard around each piece of a channel or a session.

That never depends on which piece the device came to first, so neither does what is made of it.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from portavox.formats.sentences import split_sentences
from portavox.pipeline.language.identifier import is_sure
from portavox_models.results import Word
from portavox_models.tasks import (
    TranscribeResult,
)

REACH = 16  # pieces, or live turns
LONGEST_WAIT = 30.0  # seconds of pause. All audio behind a waiting piece is held, that of other channels too

Heard = asyncio.Future[Sequence[Word]]


class Around(NamedTuple):
    earlier: Sequence[Heard] = ()
    own: Heard | None = None
    later: Heard | None = None

    def within(self) -> "Around":
        """For a part of the piece, which has the piece on both sides."""
        return Around([*self.earlier, self.own], None, self.own) if self.own else self

    async def before(self) -> Sequence[Word] | None:
        """The last sure sentence before the piece."""
        for heard in reversed(self.earlier):
            if sure := await _sure_sentences(heard):
                return sure[-1]
        return None

    async def after(self) -> Sequence[Word] | None:
        """The first sure sentence of the next piece."""
        return next(iter(await _sure_sentences(self.later)), None) if self.later else None


class Neighbours:
    """With `looks_ahead` a piece may wait for the next one, or for a long pause or `end`."""

    def __init__(self, looks_ahead: bool = False) -> None:
        self._looks_ahead = looks_ahead
        self._heard: deque[Heard] = deque(maxlen=REACH)
        self._next: Heard | None = None
        self._paused = 0.0
        self._of_models: defaultdict[str, Neighbours] = defaultdict(lambda: Neighbours(looks_ahead))

    def of(self, model: str) -> "Neighbours":
        """A model can judge only its own tokens, and an ensemble or a session may use several."""
        return self._of_models[model]

    def so_far(self) -> Around:
        return Around(tuple(self._heard))

    def add(self, result: asyncio.Future[TranscribeResult]) -> Around:
        earlier, own = tuple(self._heard), self._next or Heard()
        self._heard.append(own)
        self._next, self._paused = Heard() if self._looks_ahead else None, 0.0
        result.add_done_callback(partial(_keep_words, own))
        return Around(earlier, own, self._next)

    def pause(self, seconds: float) -> None:
        self._paused += seconds
        if self._paused > LONGEST_WAIT:
            self.end()

    def end(self) -> None:
        for own in self._of_models.values():
            own.end()
        if self._next:
            self._next.set_result(())
            self._next = None


def _keep_words(heard: Heard, result: asyncio.Future[TranscribeResult]) -> None:
    """A piece's failure is reported by whoever waits for that piece."""
    heard.set_result(() if result.cancelled() or result.exception() else result.result().transcript.words)


async def _sure_sentences(heard: Heard) -> list[Sequence[Word]]:
    return list(filter(is_sure, split_sentences(await asyncio.shield(heard))))
