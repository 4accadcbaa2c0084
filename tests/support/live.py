"""A plain WebSocket client for /v1/realtime, for what the official one cannot send."""

import base64
import json
from contextlib import contextmanager

import numpy as np
import soxr
from websockets.sync.client import connect

from support.server import PATIENCE

RATE = 16_000
PCM16K = {"type": "audio/pcm", "rate": RATE}
COMPLETED = "conversation.item.input_audio_transcription.completed"
DELTA = "conversation.item.input_audio_transcription.delta"
FAILED = "conversation.item.input_audio_transcription.failed"
STARTED = "input_audio_buffer.speech_started"
STOPPED = "input_audio_buffer.speech_stopped"
COMMITTED = "input_audio_buffer.committed"


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def pcm(waveform, rate=RATE):
    samples = waveform if rate == RATE else soxr.resample(waveform, RATE, rate)
    return np.clip(np.round(samples * 2**15), -(2**15), 2**15 - 1).astype("<i2").tobytes()


def chunks(data, size):
    return [base64.b64encode(data[start : start + size]).decode() for start in range(0, len(data), size)]


def address(server):
    return server.url.replace("http", "ws", 1) + "/v1/realtime"


class Client:
    def __init__(self, socket):
        self.socket = socket
        self.events = []

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def update(self, **options):
        self.send("session.update", session={"type": "transcription", "audio": {"input": options}})
        return self.until("session.updated")["session"]["audio"]["input"]

    def append(self, audio, size=3_200):
        """Send bytes, or a waveform as 16 kHz PCM, as fast as the server takes it."""
        for chunk in chunks(audio if isinstance(audio, bytes) else pcm(audio), size):
            self.send("input_audio_buffer.append", audio=chunk)

    def say(self, audio, size=3_200):
        self.append(audio, size)
        self.send("input_audio_buffer.commit")
        return self.until(COMPLETED)

    def sync(self):
        """Wait until the server has handled all that was sent."""
        self.update()

    def until(self, kind):
        """Return the next event of this type. An error event before it fails the test."""
        while True:
            self.events.append(event := json.loads(self.socket.recv(PATIENCE)))
            if event["type"] == kind:
                return event
            assert event["type"] not in ("error", FAILED), event

    def seen(self, kind):
        return [event for event in self.events if event["type"] == kind]

    def texts(self, count):
        """Return the transcripts of the session's first `count` turns."""
        while len(self.seen(COMPLETED)) < count:
            self.until(COMPLETED)
        return [event["transcript"] for event in self.seen(COMPLETED)]


@contextmanager
def session(server, detect=False, query="", **options):
    """Open a session that takes 16 kHz PCM. `options` are passed to the WebSocket."""
    patient = {"open_timeout": PATIENCE, "ping_interval": None, "max_queue": None, "proxy": None}
    with connect(address(server) + query, **patient | options) as socket:
        client = Client(socket)
        client.until("session.created")
        client.update(format=PCM16K, turn_detection={"type": "server_vad"} if detect else None)
        yield client
