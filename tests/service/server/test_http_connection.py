"""Tiny chunks and long pipelines. benchmarks/floods.py measures what they cost other clients."""

from contextlib import closing, suppress

from portavox.server.http_connection import MAX_PIPELINED_REQUESTS
from support import clips
from support.traffic import connect, multipart, open_socket, post, wav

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
