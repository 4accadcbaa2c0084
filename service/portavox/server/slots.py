"""The slots for uploads or sessions, shared between clients. One alone may take them all."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from portavox.engine import OverloadedError

_SPARE = 0.25  # of the limit: further slots, for a client whose share is held by work that cannot be refused


@dataclass(eq=False)
class Slot:
    client: str
    cancel_scope: asyncio.Timeout | None = None  # set for as long as its holder can still be refused
    is_lost: bool = False

    @asynccontextmanager
    async def provisional(self) -> AsyncIterator[None]:
        """Within the block, a client that holds fewer slots may take this one."""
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


class Slots:
    def __init__(self, refusal: str, code: str) -> None:
        self._refusal = refusal, code
        self._held: dict[str, dict[Slot, None]] = {}  # each client's, the newest last
        self._count = 0

    def __len__(self) -> int:
        return self._count

    @contextmanager
    def take(self, client: str, limit: int) -> Iterator[Slot]:
        if len(self) >= limit and not self._make_room(client, limit):
            raise OverloadedError(*self._refusal)
        slot = Slot(client)
        self._held.setdefault(client, {})[slot] = None
        self._count += 1
        try:
            yield slot
        finally:
            self._free(slot)

    def _make_room(self, client: str, limit: int) -> bool:
        """Only at the cost of a client that holds at least two more, or they would take turns at it."""
        own = len(self._held.get(client, ()))
        richer = sorted((held for held in self._held.values() if len(held) > own + 1), key=len, reverse=True)
        for held in richer:
            for slot in reversed(held):
                if slot.cancel_scope:
                    slot.is_lost = True
                    slot.cancel_scope.reschedule(0)
                    self._free(slot)
                    return True
        share = limit // len(self._held.keys() | {client})
        return bool(richer) and own < share and len(self) < limit + math.ceil(_SPARE * limit)

    def _free(self, slot: Slot) -> None:
        if slot in (held := self._held.get(slot.client, {})):
            del held[slot]
            self._count -= 1
            if not held:
                del self._held[slot.client]
