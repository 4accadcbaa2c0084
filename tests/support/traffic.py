"""Builds raw HTTP requests, for clients that must misbehave or use almost no CPU."""

import http.client
import io
import json
import socket
from urllib.parse import urlsplit

import numpy as np
import soundfile

TRANSCRIPTIONS = "/v1/audio/transcriptions"
BOUNDARY = "6f1c0d9e2b7a4c58"
FORM = {"Content-Type": f"multipart/form-data; boundary={BOUNDARY}"}


def wav(audio, rate=16_000, kind="WAV"):
    file = io.BytesIO()
    soundfile.write(file, audio, rate, "PCM_16", format=kind)
    return file.getvalue()


def noise(samples, channels=1):
    return np.random.default_rng(samples).uniform(-0.1, 0.1, (samples, channels)).astype(np.float32)


def multipart(file, fields=()):
    """Return a multipart form body. `fields` holds pairs of name and text."""
    parts = [(f'name="{name}"', text.encode()) for name, text in fields]
    parts.append(('name="file"; filename="upload"', file))
    heads = [f"--{BOUNDARY}\r\nContent-Disposition: form-data; {names}\r\n\r\n" for names, _ in parts]
    body = b"".join(head.encode() + data + b"\r\n" for head, (_, data) in zip(heads, parts, strict=True))
    return body + f"--{BOUNDARY}--\r\n".encode()


def connect(url, timeout=300):
    place = urlsplit(url)
    return http.client.HTTPConnection(place.hostname, place.port, timeout=timeout)


def open_socket(url):
    place = urlsplit(url)
    return socket.create_connection((place.hostname, place.port), timeout=300)


def start_upload(url, body, sent=None, headers=None, path=TRANSCRIPTIONS):
    """Announce all of `body` and send its first `sent` bytes. The connection is the caller's to close."""
    connection = connect(url)
    connection.request("POST", path, body[:sent], FORM | {"Content-Length": len(body)} | (headers or {}))
    return connection


def reply_of(connection):
    """Read a reply, and return its status and its JSON body."""
    reply = connection.getresponse()
    return reply.status, json.loads(reply.read())


def post(connection, body, path=TRANSCRIPTIONS):
    connection.request("POST", path, body, FORM)
    return reply_of(connection)
