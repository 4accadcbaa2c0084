"""HTTP requests made of very many tiny pieces. benchmarks/floods.py measures what they cost other clients."""

import base64
import textwrap
import tracemalloc
from contextlib import closing, suppress
from urllib.parse import quote

import pytest

from portavox.audio import AudioLimits
from portavox.errors import RequestError
from portavox.server.http_connection import MAX_PIPELINED_REQUESTS
from portavox.server.uploads.known_speakers import known_speakers
from portavox_models.starter import sample
from support import clips
from support.traffic import BOUNDARY, connect, multipart, open_socket, post, wav

CLIP = clips()[4]


def test_a_body_in_tiny_chunks_arrives_whole(server):
    body = multipart(wav(CLIP["audio"]))
    chunks = (body[start : start + 5] for start in range(0, len(body), 5))
    with closing(connect(server.url)) as connection:
        assert post(connection, chunks)[1]["text"] == post(connection, body)[1]["text"] == CLIP["written"]


def answers_to_pipeline(server, count):
    """Send `count` requests at once, and count the answers until the connection ends."""
    request, replies = b"GET /healthz HTTP/1.1\r\n", b""
    with open_socket(server.url) as connection, suppress(ConnectionError):
        connection.sendall((request + b"\r\n") * (count - 1) + request + b"Connection: close\r\n\r\n")
        while received := connection.recv(2**16):
            replies += received
    return replies.count(b"200 OK")


def test_pipelined_requests_are_bounded(server):
    assert answers_to_pipeline(server, 10) == 10
    assert answers_to_pipeline(server, 4 * MAX_PIPELINED_REQUESTS) < MAX_PIPELINED_REQUESTS


def test_content_that_is_full_of_the_boundary_is_refused(server):
    with closing(connect(server.url)) as connection:
        status, reply = post(connection, multipart(f"\r\n--{BOUNDARY}-x".encode() * 2500))
    assert (status, reply["error"]["code"]) == (400, "invalid_form")


def test_part_headers_are_bounded_in_all(server):
    part = f'--{BOUNDARY}\r\nContent-Disposition:{" " * 4000}form-data; name="a"\r\n\r\n\r\n'.encode()
    form = multipart(wav(CLIP["audio"]))
    with closing(connect(server.url)) as connection:
        assert post(connection, part * 10 + form)[1]["text"] == CLIP["written"]
        status, reply = post(connection, part * 300 + form)
    assert (status, reply["error"]["code"]) == (413, "form_too_large")


def test_a_reference_may_be_wrapped_and_percent_encoded():
    text = base64.b64encode(wav(sample.waveform()[:48_001])).decode()
    wrapped = "\r\n".join(textwrap.wrap(text, 76)) + "\n"
    assert text.endswith("=") and "+" in text
    all_escaped = "".join(f"%{ord(character):02x}" for character in text)
    forms = [text, wrapped, quote(wrapped, safe=""), all_escaped]
    urls = [f" DATA:audio/wav;name=é;base64,{form}" for form in forms]
    plain, *others = known_speakers("abcd", urls, AudioLimits())
    assert len(plain.waveform) == 48_001 and all((other.waveform == plain.waveform).all() for other in others)


@pytest.mark.parametrize("stray", ["%", "%\n", "%zz", "é"])
def test_a_reference_with_a_stray_character_is_refused(stray):
    text = base64.b64encode(wav(sample.waveform()[:48_000])).decode()
    with pytest.raises(RequestError, match="data URL"):
        known_speakers(["a"], [f"data:audio/wav;base64,{text}{stray}"], AudioLimits())


@pytest.mark.parametrize("unit", ["%41", "%", "AA\n", "=%"])
def test_a_reference_takes_a_few_times_its_size_in_memory(unit):
    url = "data:audio/wav;base64," + unit * (2**21 // len(unit))
    with pytest.raises(RequestError):  # what is imported at first use is not the reference's cost
        known_speakers(["a"], [url[:1000]], AudioLimits())
    tracemalloc.start()
    try:
        with pytest.raises(RequestError):
            known_speakers(["a"], [url], AudioLimits())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5 * len(url)
