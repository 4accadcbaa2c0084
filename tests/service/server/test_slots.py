"""How slots are shared between clients. test_faults.py tests it on a real server."""

import asyncio
from contextlib import suppress

import pytest

from portavox.engine import OverloadedError
from portavox.server.slots import Slots


@pytest.mark.parametrize(
    ("is_evictable", "shares"), [(True, {"a": 4, "b": 4, "c": 4}), (False, {"a": 12, "b": 3, "c": 0})]
)
def test_the_shares_of_clients_that_all_want_everything(is_evictable, shares):
    slots, held = Slots("", ""), dict.fromkeys(shares, 0)

    async def hold(client):
        with suppress(OverloadedError), slots.take(client, 12) as slot:
            held[client] += 1
            try:
                if is_evictable:
                    async with slot.evictable():
                        await asyncio.Future()
                await asyncio.Future()
            finally:
                held[client] -= 1

    async def scenario():
        tasks = [asyncio.create_task(hold(client)) for client in "abca" for _ in range(20)]
        for _ in tasks:
            await asyncio.sleep(0)
        assert (held, len(slots)) == (shares, sum(shares.values()))

    asyncio.run(scenario())
    assert not slots
