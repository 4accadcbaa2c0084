"""The events and error codes of the Wyoming port."""

from wyoming.asr import Transcribe
from wyoming.event import Event
from wyoming.info import Describe
from wyoming.ping import Ping

from support.live import silence
from support.wyoming_client import audio_events, exchange, transcript_in
from surface.facts.common import CLIP, fields


def facts(server):
    utterance = audio_events(CLIP["audio"])
    request = {
        "name": "jasper",
        "language": "en-GB",
        "transcript_names": ["Bee"],
        "transcript_terms": ["Little"],
    }
    events = exchange(server, [Describe(), Ping(), Event("transcribe", request), *utterance])
    yield f"wyoming: a model and keywords give {transcript_in(events)['text']}"
    for event in events:
        yield from fields(f"wyoming: {event.type}", event.data)

    for cause, messages in {
        "a long utterance": audio_events(silence(11), size=1 << 20)[:-1],
        "transcribe within an utterance": [utterance[0], Transcribe()],
        "long data": [Event("transcribe", {"name": "a" * 5_000})],
    }.items():
        error = exchange(server, messages, last="error")[-1]
        yield from fields("wyoming: error", error.data)
        yield f"wyoming: {cause} is {error.data['code']}"
