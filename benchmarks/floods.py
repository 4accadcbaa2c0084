"""Measures what floods of tiny frames, events and escapes cost a real server's other clients. Linux only.

It starts its own server, with a tiny model, on loopback. `--device cpu,cpu` gives it two workers.
"""

import base64
import io
import json
import socket
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import psutil
from common import commands, reset_peak_memory
from websockets.frames import Frame, Opcode
from wyoming.event import Event, write_event

from support.server import serve
from support.traffic import BOUNDARY, FORM, TRANSCRIPTIONS, connect, multipart, noise, open_socket, wav
from support.wyoming_client import uri

REPEATS = 700_000
REFERENCE_BYTES = 16_000_000
PROBE_INTERVAL_SECONDS = 0.02
CLIP = wav(noise(16_000))
HANDSHAKE = (
    b"GET /v1/realtime HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: " + base64.b64encode(bytes(16)) + b"\r\n\r\n"
)


def send_and_discard_replies(connection, data, seconds):
    """Send `data` and discard the replies, for `seconds` at most. Return whether the server closed."""

    def send():
        with suppress(OSError):
            connection.sendall(data)

    deadline, is_closed = time.monotonic() + seconds, False
    with connection, ThreadPoolExecutor(1) as sender:
        sender.submit(send)
        while not is_closed and time.monotonic() < deadline:
            connection.settimeout(seconds)
            try:
                is_closed = not connection.recv(2**20)
            except TimeoutError:
                break
            except ConnectionError:
                is_closed = True
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
    return "closed" if is_closed else "open"


def frames(repeated, server, seconds, first=None):
    connection = open_socket(server.url)
    connection.sendall(HANDSHAKE)
    assert b" 101 " in connection.recv(4096)
    start = first.serialize(mask=True) if first else b""
    return send_and_discard_replies(connection, start + repeated.serialize(mask=True) * REPEATS, seconds)


def wyoming_events(repeated, server, seconds):
    file = io.BytesIO()
    for event in repeated:
        write_event(event, file)
    return send_and_discard_replies(
        open_socket(uri(server)), file.getvalue() * (REPEATS // len(repeated)), seconds
    )


def http_chunks(path, server, seconds):
    head = (
        f"POST {path} HTTP/1.1\r\nContent-Type: {FORM['Content-Type']}\r\nTransfer-Encoding: chunked\r\n\r\n"
    )
    part = multipart(b"").partition(b"\r\n\r\n")[0] + b"\r\n\r\n"
    body = b"%x\r\n%b\r\n" % (len(part), part) + b"1\r\na\r\n" * 10 * REPEATS
    return send_and_discard_replies(open_socket(server.url), head.encode() + body, seconds)


def pipelined_requests(server, seconds):
    return send_and_discard_replies(
        open_socket(server.url), b"GET /healthz HTTP/1.1\r\n\r\n" * REPEATS, seconds
    )


def upload(server, body, path=TRANSCRIPTIONS):
    with closing(connect(server.url)) as connection:
        connection.request("POST", path, body, FORM)
        return connection.getresponse().status


def reference(unit, server, seconds, start="data:audio/wav;base64,"):
    url = start + unit * (REFERENCE_BYTES // len(unit))
    return upload(
        server, multipart(CLIP, [("known_speaker_names[]", "A"), ("known_speaker_references[]", url)])
    )


def near_boundaries(server, seconds):
    return upload(server, multipart(f"\r\n--{BOUNDARY}-x".encode() * REPEATS))


def part_headers(header, server, seconds):
    part = f"--{BOUNDARY}\r\n" + f"{header}\r\n" * 7 + 'Content-Disposition: form-data; name="a"\r\n\r\n\r\n'
    return upload(server, part.encode() * 1_000 + multipart(CLIP))


def query(text, server, seconds):
    return upload(server, multipart(CLIP), f"{TRANSCRIPTIONS}?{text}")


def one_sample(rate):
    return Event("audio-chunk", {"rate": rate, "width": 2, "channels": 1}, bytes(2))


OPEN_TEXT = Frame(Opcode.TEXT, b" ", fin=False)
TINY_APPEND = json.dumps({"type": "input_audio_buffer.append", "audio": "AAA="}).encode()
FLOODS = {
    "empty pings": partial(frames, Frame(Opcode.PING, b"")),
    "full pings": partial(frames, Frame(Opcode.PING, bytes(125))),
    "empty pongs": partial(frames, Frame(Opcode.PONG, b"")),
    "empty texts": partial(frames, Frame(Opcode.TEXT, b"")),
    "empty binaries": partial(frames, Frame(Opcode.BINARY, b"")),
    "empty fragments": partial(frames, Frame(Opcode.CONT, b"", fin=False), first=OPEN_TEXT),
    "one-byte texts": partial(frames, Frame(Opcode.TEXT, b" ")),
    "one-byte binaries": partial(frames, Frame(Opcode.BINARY, b" ")),
    "one-byte fragments": partial(frames, Frame(Opcode.CONT, b" ", fin=False), first=OPEN_TEXT),
    "one-sample appends": partial(frames, Frame(Opcode.TEXT, TINY_APPEND)),
    "wyoming unknown events": partial(wyoming_events, [Event("x")]),
    "wyoming pings": partial(wyoming_events, [Event("ping")]),
    "wyoming describes": partial(wyoming_events, [Event("describe")]),
    "wyoming empty utterances": partial(wyoming_events, [Event("audio-stop")]),
    "wyoming one-sample chunks": partial(wyoming_events, [one_sample(16_000)]),
    "wyoming changing rates": partial(wyoming_events, [one_sample(767_999), one_sample(1_001)]),
    "reference of escapes": partial(reference, "%41"),
    "reference of percent signs": partial(reference, "%"),
    "reference of short lines": partial(reference, "AA\n"),
    "reference with an emoji": partial(reference, "A", start="data:\N{GRINNING FACE}"),
    "query of escapes": partial(query, "a=" + "%41" * 20_000),
    "query of names": partial(query, "&".join(f"%41{number}" for number in range(2_000))),
    "http one-byte chunks": partial(http_chunks, TRANSCRIPTIONS),
    "http one-byte chunks, refused": partial(http_chunks, "/absent"),
    "http pipelined requests": pipelined_requests,
    "http near boundaries": near_boundaries,
    "http part headers of spaces": partial(part_headers, "A:" + " " * 4_000 + "a"),
    "http part headers of parameters": partial(part_headers, "Content-Disposition: a" + ";a=b" * 1_000),
}


def longest_wait(url, stop):
    """Ask /healthz on a new connection each time, until `stop` is set. It runs in a process of its own."""
    longest = 0.0
    while not stop.wait(PROBE_INTERVAL_SECONDS):
        start = time.monotonic()
        with closing(connect(url)) as connection:
            connection.request("GET", "/healthz")
            connection.getresponse().read()
        longest = max(longest, time.monotonic() - start)
    return longest


def total_megabytes(processes, field):
    lines = [line for each in processes for line in Path(f"/proc/{each.pid}/status").read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def measure(only: str = "", seconds: float = 3, device: str = "cpu"):
    """Measure the peak memory that each flood adds, and the longest wait of /healthz."""
    spawn = get_context("spawn")
    with (
        serve("--wyoming-port", 0, "--device", device) as server,
        spawn.Manager() as manager,
        ProcessPoolExecutor(1, spawn) as prober,
    ):
        prober.submit(int).result()
        parent = psutil.Process(server.process.pid)
        processes = [parent, *parent.children(recursive=True)]
        for _ in processes:  # warm up each worker, so that lazy imports are not counted
            server.transcribe(CLIP).raise_for_status()
        for name, flood in FLOODS.items():
            if only not in name:
                continue
            for each in processes:
                reset_peak_memory(each.pid)
            before, stop = total_megabytes(processes, "VmRSS"), manager.Event()
            probing = prober.submit(longest_wait, server.url, stop)
            try:
                outcome = flood(server, seconds)
                time.sleep(0.3)  # the server may still be working on what it has read
            finally:
                stop.set()
            wait, added = probing.result(), total_megabytes(processes, "VmHWM") - before
            print(f"{name:32} {added:5.0f} MB more, /healthz at most {wait:.2f} s, {outcome}", flush=True)


if __name__ == "__main__":
    commands(measure)
