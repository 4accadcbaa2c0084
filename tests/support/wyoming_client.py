"""A voice assistant's side of the Wyoming protocol, through the library's own client."""

import asyncio
import socket
from urllib.parse import urlsplit

from wyoming.asr import Transcribe
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncClient
from wyoming.event import read_event, write_event

from support.live import RATE, pcm
from support.server import PATIENCE


def uri(server):
    return next(record["wyoming"] for record in server.records() if "wyoming" in record)


def connect(server):
    return AsyncClient.from_uri(uri(server), read_timeout=PATIENCE)


def audio_events(audio, rate=RATE, width=2, channels=1, size=2048):
    """Return the start, chunk and stop events for raw bytes or for a 16 kHz waveform."""
    data = audio if isinstance(audio, bytes) else pcm(audio)
    chunks = [AudioChunk(rate, width, channels, data[at : at + size]) for at in range(0, len(data), size)]
    return [AudioStart(rate, width, channels), *chunks, AudioStop()]


async def send(client, messages):
    for message in messages:
        await client.write_event(message.event() if hasattr(message, "event") else message)


async def until(client, kind):
    """Read the events up to one of this type, or up to the end of the connection."""
    events = []
    while event := await client.read_event():
        events.append(event)
        if event.type == kind:
            break
    return events


def exchange(server, messages, last="transcript-stop"):
    """Send the messages on a new connection and only then read the replies, as Home Assistant does."""

    async def run():
        async with connect(server) as client:
            await send(client, messages)
            return await until(client, last)

    return asyncio.run(run())


def replies_from_address(server, source, message):
    """Send one message from another loopback address, and read events until the connection ends."""
    place = urlsplit(uri(server))
    with (
        socket.create_connection((place.hostname, place.port), PATIENCE, (source, 0)) as connection,
        connection.makefile("rwb") as file,
    ):
        write_event(message.event(), file)
        connection.shutdown(socket.SHUT_WR)
        return list(iter(lambda: read_event(file), None))


def transcript_in(events):
    assert [event.type for event in events[-2:]] == ["transcript", "transcript-stop"], events
    return events[-2].data


def say(server, audio, **fields):
    """Send the audio for transcription, and return the data of the transcript event."""
    return transcript_in(exchange(server, [Transcribe(**fields), *audio_events(audio)]))
