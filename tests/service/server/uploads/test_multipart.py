"""Multipart bodies that would be slow to parse."""

from contextlib import closing

from support import clips
from support.traffic import BOUNDARY, connect, multipart, post, wav

CLIP = clips()[4]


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
