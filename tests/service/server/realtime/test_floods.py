"""Frames that carry little or nothing. benchmarks/floods.py measures what they cost other clients."""

import base64
import json
from contextlib import suppress

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode

from portavox.server.sockets.connection import MAX_DATALESS_FRAMES
from support import clips
from support.live import pcm, session
from support.server import wait_until

CLIP = clips()[4]


def send_at_once(client, frames):
    client.socket.socket.sendall(b"".join(frame.serialize(mask=True) for frame in frames))


@pytest.mark.parametrize(
    "frame",
    [
        Frame(Opcode.PING, b""),
        Frame(Opcode.PONG, b"payload"),
        Frame(Opcode.TEXT, b""),
        Frame(Opcode.BINARY, b""),
        Frame(Opcode.CONT, b"", fin=False),
    ],
    ids=lambda frame: frame.opcode.name,
)
def test_a_flood_of_control_or_empty_frames_closes_the_connection(server, frame):
    opening = [Frame(Opcode.TEXT, b"{", fin=False)] if frame.opcode is Opcode.CONT else []
    with session(server) as client:
        send_at_once(client, opening + [frame] * (2 * MAX_DATALESS_FRAMES + 100))
        with suppress(ConnectionClosed):
            while True:
                assert json.loads(client.socket.recv(60))["type"] == "error"
        assert client.socket.close_code == 1008
    wait_until(lambda: not server.metric("portavox_sessions"))


def test_tiny_fragments_between_pings_lose_no_audio(server):
    audio = base64.b64encode(pcm(CLIP["audio"])).decode()
    text = json.dumps({"type": "input_audio_buffer.append", "audio": audio}).encode()
    frames = [Frame(Opcode.TEXT, b"", fin=False)]
    for start in range(0, len(text), 40):
        frames.append(Frame(Opcode.CONT, text[start : start + 40], fin=False))
        if start % 400 == 0:
            frames.append(Frame(Opcode.PING, b""))
    assert len(frames) > MAX_DATALESS_FRAMES
    with session(server) as client:
        send_at_once(client, [*frames, Frame(Opcode.CONT, b"")])
        assert client.say(b"")["transcript"] == CLIP["written"]


def test_a_session_goes_on_after_a_run_of_frames_that_the_application_never_sees(server):
    with session(server) as client:
        send_at_once(client, [Frame(Opcode.PONG, b"")] * 320)
        assert client.say(CLIP["audio"])["transcript"] == CLIP["written"]
