"""The events, options and error codes of `WS /v1/realtime`."""

import json
from contextlib import ExitStack

import numpy as np
from websockets.exceptions import InvalidStatus

from support import live
from support.server import wait_until
from surface.facts.common import AUTHORIZATION, CLIP, KEY, fields

OPTIONS = [
    {"format": {"type": "audio/pcmu"}},
    {"format": {"type": "audio/pcma"}},
    {"format": {"type": "audio/pcm", "rate": 24_000}},
    {"turn_detection": {"type": "server_vad", "threshold": 0.6}},
    {"turn_detection": {"type": "server_vad", "prefix_padding_ms": 200, "silence_duration_ms": 400}},
    *(
        {"turn_detection": {"type": "semantic_vad", "eagerness": each}}
        for each in ("low", "medium", "high", "auto")
    ),
    {"transcription": {"model": "jasper", "keywords": ["bee"], "prompt": "Anna", "language": "en"}},
    {"transcription": {"languages": ["en"]}},
]


def facts(server):
    yield from detected_turn(server)
    yield from committed_turn(server)
    yield from handshakes(server)


def session(server, **options):
    """Open a session once the earlier ones have given their slots back."""
    wait_until(lambda: server.metric("portavox_sessions") == 0, "the sessions to end")
    return live.session(server, additional_headers=AUTHORIZATION, **options)


def shapes(client):
    for event in client.events:
        yield from fields(f"realtime: {event['type']}", event)


def detected_turn(server):
    with session(server, detect=True) as client:
        client.send("session.update", session={"include": ["item.input_audio_transcription.logprobs"]})
        client.append(np.concatenate([CLIP["audio"], live.silence(1.5)]))
        client.until(live.COMPLETED)
        client.send("input_audio_buffer.clear")
        client.send("transcription_session.update", session={"input_audio_format": "g711_ulaw"})
        client.append(bytes(8_000))
        client.send("input_audio_buffer.commit")
        client.until(live.COMPLETED)
        client.send("nonsense", event_id="mine")
        client.until("error")
    yield from shapes(client)


def committed_turn(server):
    with session(server, query="?model=jasper") as client:
        client.update(transcription={"keywords": ["北京"]})
        yield f"realtime: ?model=jasper gives {client.say(CLIP['audio'])['transcript']}"

        client.append(live.silence(11), size=1 << 20)
        yield f"realtime: a full buffer is {client.until('error')['error']['code']}"
        client.send("session.update", session={"many": [0] * 30_000})
        yield f"realtime: too many values are {client.until('error')['error']['code']}"

        for update in OPTIONS:
            accepted = client.update(**update)
            for option, values in update.items():
                for name in values:
                    yield f"realtime: takes {option}.{name}={accepted[option][name]}"
    yield from shapes(client)


def refusal(server, **options):
    """Return the status and code with which a handshake is refused."""
    try:
        with live.session(server, **options):
            return "nothing"
    except InvalidStatus as error:
        return f"{error.response.status_code} {json.loads(error.response.body)['error']['code']}"


def handshakes(server):
    foreign = refusal(server, additional_headers=AUTHORIZATION, origin="http://elsewhere.example")
    yield f"realtime: another origin gets {foreign}"
    with ExitStack() as stack:
        stack.enter_context(session(server))
        protocols = ["realtime", f"openai-insecure-api-key.{KEY}"]
        browser = stack.enter_context(live.session(server, subprotocols=protocols))
        yield f"realtime: a key in a subprotocol is answered with {browser.socket.subprotocol}"
        yield f"realtime: a session too many gets {refusal(server, additional_headers=AUTHORIZATION)}"
    wait_until(lambda: server.metric("portavox_sessions") == 0, "the sessions to end")
