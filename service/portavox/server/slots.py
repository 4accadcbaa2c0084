"""Shares a limited number of slots for uploads or live sessions fairly between clients."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from portavox.engine import OverloadedError

# When every slot is taken and none can be evicted, a client below its fair share may exceed the limit by this
# fraction of it.
_OVERFLOW_SHARE = 0.25


@dataclass(eq=False)
class Slot:
    """The right of one upload or session to be in progress."""

    client: str
    cancel_scope: asyncio.Timeout | None = None  # set while the slot can be evicted
    is_evicted: bool = False

    @asynccontextmanager
    async def evictable(self) -> AsyncIterator[None]:
        """Let a client with fewer slots take this one during the block, which then raises OverloadedError."""
        try:
            async with asyncio.timeout(None) as self.cancel_scope:
                yield
        except TimeoutError:
            if not self.is_evicted:
                raise
        finally:
            self.cancel_scope = None
        if self.is_evicted:
            message = "This client holds more than its share of the uploads in progress. Try again shortly."
            raise OverloadedError(message, "too_many_requests")


class Slots:
    """A pool of slots. One client may take them all, but must give way when others arrive."""

    def __init__(self, full_message: str, full_code: str) -> None:
        self._full_message = full_message
        self._full_code = full_code
        self._held: dict[str, dict[Slot, None]] = {}  # by client; each inner dict is a set, oldest first
        self._count = 0

    def __len__(self) -> int:
        return self._count

    @contextmanager
    def take(self, client: str, limit: int) -> Iterator[Slot]:
        """Hold a slot for the block, or raise OverloadedError."""
        if len(self) >= limit and not self._make_room(client, limit):
            raise OverloadedError(self._full_message, self._full_code)
        slot = Slot(client)
        self._held.setdefault(client, {})[slot] = None
        self._count += 1
        try:
            yield slot
        finally:
            self._free(slot)

    def _make_room(self, client: str, limit: int) -> bool:
        """Evict another client's newest evictable slot, or else allow an overflow. Return whether there is
        room.

        Evict only from a client with at least two more slots, so that two clients cannot keep evicting each
        other.
        """
        own = len(self._held.get(client, ()))
        larger_holders = sorted(
            (held for held in self._held.values() if len(held) > own + 1), key=len, reverse=True
        )
        for held in larger_holders:
            for slot in reversed(held):
                if slot.cancel_scope:
                    slot.is_evicted = True
                    slot.cancel_scope.reschedule(0)
                    self._free(slot)
                    return True
        share = limit // len(self._held.keys() | {client})
        return bool(larger_holders) and own < share and len(self) < limit + math.ceil(_OVERFLOW_SHARE * limit)

    def _free(self, slot: Slot) -> None:
        if slot in (held := self._held.get(slot.client, {})):
            del held[slot]
            self._count -= 1
            if not held:
                del self._held[slot.client]
