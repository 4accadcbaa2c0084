"""The places for uploads or sessions, shared between clients. One alone may take them all."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from portavox.engine import OverloadedError

_SPARE = 0.25  # of the limit: further places, for a client whose share is held by work that cannot be refused


@dataclass(eq=False)
class Place:
    client: str
    cancel_scope: asyncio.Timeout | None = None  # set for as long as its holder can still be refused
    is_lost: bool = False

    @asynccontextmanager
    async def provisional(self) -> AsyncIterator[None]:
        """Within the block, a client that holds fewer places may take this one."""
        try:
            async with asyncio.timeout(None) as self.cancel_scope:
                yield
        except TimeoutError:
            if not self.is_lost:
                raise
        finally:
            self.cancel_scope = None
        if self.is_lost:
            message = "This client holds more than its share of the uploads in progress. Try again shortly."
            raise OverloadedError(message, "too_many_requests")


class Places:
    def __init__(self, refusal: str, code: str) -> None:
        self._refusal = refusal, code
        self._held: dict[str, dict[Place, None]] = {}  # each client's, the newest last
        self._count = 0

    def __len__(self) -> int:
        return self._count

    @contextmanager
    def take(self, client: str, limit: int) -> Iterator[Place]:
        if len(self) >= limit and not self._make_room(client, limit):
            raise OverloadedError(*self._refusal)
        place = Place(client)
        self._held.setdefault(client, {})[place] = None
        self._count += 1
        try:
            yield place
        finally:
            self._free(place)

    def _make_room(self, client: str, limit: int) -> bool:
        """Only at the cost of a client that holds at least two more, or they would take turns at it."""
        own = len(self._held.get(client, ()))
        richer = sorted((held for held in self._held.values() if len(held) > own + 1), key=len, reverse=True)
        for held in richer:
            for place in reversed(held):
                if place.cancel_scope:
                    place.is_lost = True
                    place.cancel_scope.reschedule(0)
                    self._free(place)
                    return True
        share = limit // len(self._held.keys() | {client})
        return bool(richer) and own < share and len(self) < limit + math.ceil(_SPARE * limit)

    def _free(self, place: Place) -> None:
        if place in (held := self._held.get(place.client, {})):
            del held[place]
            self._count -= 1
            if not held:
                del self._held[place.client]
