"""The official client, with `starter` and real speech at the pace of speech."""

import asyncio
import json

import jiwer
import numpy as np
import pytest
from openai import AsyncOpenAI
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

from support import read_audio
from support.live import COMMITTED, COMPLETED, DELTA, RATE, STARTED, STOPPED, chunks, pcm, silence
from support.server import PATIENCE, serve

EVENT = TypeAdapter(RealtimeServerEvent)
ITEM = "conversation.item.added", "conversation.item.done"
SENTENCES = ("1089-134686-0010", "1089-134686-0035")


@pytest.fixture(scope="module")
def sentences(shared):
    rows = [json.loads(line) for line in (shared / "speech/test.jsonl").read_text().splitlines()]
    chosen = [row for row in rows if any(name in row["audio_filepath"] for name in SENTENCES)]
    return [{**row, "audio": read_audio(shared / "speech" / row["audio_filepath"])} for row in chosen]


@pytest.fixture(scope="module")
def starter(sentences):
    with serve("--api-key", "key", model="starter") as server:
        yield server


def connect(server):
    base = server.url.replace("http", "ws", 1) + "/v1"
    client = AsyncOpenAI(api_key="key", base_url=server.url + "/v1", websocket_base_url=base)
    return client.realtime.connect(extra_query={"intent": "transcription"})


async def configure(connection, turn_detection):
    options = {
        "format": {"type": "audio/pcm", "rate": 24_000},
        "transcription": {"model": "gpt-4o-transcribe", "language": "en"},
        "noise_reduction": {"type": "near_field"},
        "turn_detection": turn_detection,
    }
    await connection.session.update(session={"type": "transcription", "audio": {"input": options}})


async def pace(connection, waveform):
    for chunk in chunks(pcm(waveform, 24_000), 4_800):
        await connection.input_audio_buffer.append(audio=chunk)
        await asyncio.sleep(0.1)


def item_of(event):
    return event.item.id if event.type in ITEM else event.item_id


def turns_of(server, turn_detection, speak, sentences):
    """Run a session, check its text, and return each turn's other events."""

    async def run():
        async with connect(server) as connection:
            await configure(connection, turn_detection)
            # Read meanwhile: behind unread events the client misses its pongs, and hangs up.
            speaking, events = asyncio.create_task(speak(connection)), []
            while sum(event.type == COMPLETED for event in events) < 2:
                # The client builds events without checking them, so hold them to its types here.
                events.append(EVENT.validate_json(await connection.recv_bytes()))
            await speaking
            return events

    events = asyncio.run(asyncio.wait_for(run(), PATIENCE))
    assert [event.type for event in events[:2]] == ["session.created", "session.updated"]
    assert len({event.event_id for event in events}) == len(events)
    committed = [event for event in events if event.type == COMMITTED]
    assert [event.previous_item_id for event in committed] == [None, committed[0].item_id]
    turns = [[event for event in events[2:] if item_of(event) == commit.item_id] for commit in committed]
    for turn, sentence in zip(turns, sentences, strict=True):
        assert jiwer.wer(sentence["text"], turn[-1].transcript) < 0.2
        assert "".join(event.delta for event in turn if event.type == DELTA) == turn[-1].transcript
    return [[event for event in turn if event.type != DELTA] for turn in turns]


def test_manual_turns(starter, sentences):
    async def speak(connection):
        for sentence in sentences:
            await pace(connection, sentence["audio"])
            await connection.input_audio_buffer.commit()

    for turn, sentence in zip(turns_of(starter, None, speak, sentences), sentences, strict=True):
        assert [event.type for event in turn] == [COMMITTED, *ITEM, COMPLETED]
        assert turn[-1].usage.seconds == pytest.approx(sentence["duration"], abs=0.001)


def test_detected_turns(starter, sentences):
    parts = [silence(1), sentences[0]["audio"], silence(1), sentences[1]["audio"], silence(1)]
    times = np.cumsum([1000 * len(part) / RATE for part in parts])

    turns = turns_of(starter, {"type": "server_vad"}, lambda c: pace(c, np.concatenate(parts)), sentences)

    for turn, start, end in zip(turns, times[0::2], times[1::2], strict=False):
        assert [event.type for event in turn] == [STARTED, STOPPED, COMMITTED, *ITEM, COMPLETED]
        assert turn[0].audio_start_ms == pytest.approx(start, abs=400)
        assert turn[1].audio_end_ms == pytest.approx(end, abs=400)


def test_words_arrive_while_the_person_is_still_speaking(starter, sentences):
    async def run():
        async with connect(starter) as connection:
            await configure(connection, None)
            # The speaker repeats the sentence until a word comes, so a slow machine only takes longer.
            speaking = asyncio.create_task(pace(connection, np.tile(sentences[0]["audio"], 8)))
            first = await anext(event async for event in connection if event.type == DELTA)
            assert speaking.cancel()
            return first.delta

    words = asyncio.run(asyncio.wait_for(run(), PATIENCE)).split()
    assert words[0] == sentences[0]["text"].split()[0]
