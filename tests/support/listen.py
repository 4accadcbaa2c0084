"""A plain WebSocket client for /v1/listen, and ways to read its messages."""

import json
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from support.live import RATE
from support.server import PATIENCE

PCM16K = {"encoding": "linear16", "sample_rate": RATE}
CLOSE = '{"type": "CloseStream"}'
FINALIZE = '{"type": "Finalize"}'


@contextmanager
def listening(server, query=PCM16K, **options):
    """Open a socket with these query parameters. `options` are passed to the WebSocket."""
    address = f"{server.url.replace('http', 'ws', 1)}/v1/listen?{urlencode(query, doseq=True)}"
    patient = {"open_timeout": PATIENCE, "ping_interval": None, "max_queue": None, "proxy": None}
    with connect(address, **patient | options) as socket:
        yield socket


def until_closed(socket):
    messages = []
    with suppress(ConnectionClosed):
        while True:
            messages.append(json.loads(socket.recv(PATIENCE)))
    return messages


def transcribe(server, data, query=PCM16K, size=3_201, **options):
    """Send bytes in messages of `size`, close the stream, and return all that the server sent."""
    with listening(server, query, **options) as socket:
        for start in range(0, len(data), size):
            socket.send(data[start : start + size])
        socket.send(CLOSE)
        messages = until_closed(socket)
        assert (messages[-1]["type"], socket.close_code) == ("Metadata", 1000), messages[-1]
    return messages


def results(messages, is_final=True, channel=0):
    return [
        message
        for message in messages
        if message["type"] == "Results"
        and (message["is_final"], message["channel_index"][0]) == (is_final, channel)
    ]


def text_of(*results):
    return " ".join(filter(None, (result["channel"]["alternatives"][0]["transcript"] for result in results)))


def words_of(*results):
    return [word for result in results for word in result["channel"]["alternatives"][0]["words"]]
