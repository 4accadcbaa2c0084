"""One client cannot shut the others out, and keys change without a restart."""

import asyncio
from contextlib import ExitStack, closing, suppress

import pytest
from websockets.exceptions import InvalidStatus

from portavox.engine import OverloadedError
from portavox.server.addresses import client_at
from portavox.server.api_keys import Keys
from portavox.server.errors import ApiError
from portavox.server.slots import Slots
from portavox.settings import Settings
from support import clips
from support.live import session
from support.server import serve, wait_until
from support.traffic import multipart, reply_of, start_upload

CLIP = clips()[0]["path"].read_bytes()
BODY = multipart(CLIP)
GREEDY, MODEST = ({"X-Forwarded-For": f"192.0.2.{number}"} for number in (1, 2))


@pytest.fixture(scope="module")
def server():
    with serve("--max-requests", 4, "--max-sessions", 2) as server:
        yield server


def test_the_newest_upload_of_the_client_with_the_most_gives_way(server):
    with ExitStack() as stack:
        held = []
        while len(held) < 4:
            held.append(stack.enter_context(closing(start_upload(server.url, BODY, 2000, GREEDY))))
            wait_until(lambda: server.metric("portavox_requests_in_flight") == len(held))
        assert server.transcribe(CLIP, GREEDY).status_code == 429
        assert server.transcribe(CLIP, MODEST).status_code == 200
        status, reply = reply_of(held.pop())
        assert (status, reply["error"]["code"]) == (429, "too_many_requests")
        for connection in held:
            connection.send(BODY[2000:])
            assert reply_of(connection)[0] == 200


def test_a_session_is_found_room_without_ending_another(server):
    with ExitStack() as stack:
        held = [stack.enter_context(session(server, additional_headers=GREEDY)) for _ in range(2)]
        with pytest.raises(InvalidStatus):
            stack.enter_context(session(server, additional_headers=GREEDY))
        held.append(stack.enter_context(session(server, additional_headers=MODEST)))
        assert all(client.say(clips()[0]["audio"])["transcript"] for client in held)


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


def test_an_ipv6_machine_is_one_client():
    assert client_at("2001:db8::1") == client_at("2001:db8::2:3") != client_at("2001:db8:0:1::1")
    assert client_at("::ffff:192.0.2.1") == client_at("192.0.2.1") != client_at("::ffff:192.0.2.2")


def opens(keys, key):
    with suppress(ApiError):
        return keys.check({"headers": [(b"authorization", f"Bearer {key}".encode())]})


def test_keys_follow_their_file(tmp_path, monkeypatch):
    monkeypatch.setattr("portavox.server.api_keys._RELOAD_INTERVAL", -1)
    (file := tmp_path / "keys").write_text("old\nkept\n")
    keys = Keys(Settings(api_key_file=file))
    name = opens(keys, "kept")
    assert opens(keys, "old") not in (None, name)
    file.write_text("kept\nnewer\n")
    assert (opens(keys, "old"), opens(keys, "kept")) == (None, name) and opens(keys, "newer")
    file.unlink()
    assert opens(keys, "kept")
    file.write_text("# kept\n")
    assert keys and not opens(keys, "kept") and not opens(keys, "")


def test_a_slip_in_the_key_file_is_named_and_its_key_is_not(tmp_path, caplog):
    (file := tmp_path / "keys").write_text('# a, "b"\nsecret1 # ops\nsecret2,secret3\n"secret4"\nse#cret5\n')
    Keys(Settings(api_key_file=file))
    slips = [message.split(": ")[1].partition(",")[0] for message in caplog.messages]
    assert slips == ["line 2 has a comment after its key", "line 3 has a comma", "line 4 has quotes"]
    assert "secret" not in caplog.text
