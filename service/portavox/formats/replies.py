"""OpenAI's transcription replies, with confidence, channels, speakers and warnings added."""

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NotRequired

from pydantic_core import to_json
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from portavox.formats.subtitles import DEFAULT_LAYOUT, Layout
from portavox.text import printable_line
from portavox.transcript import Segment, Transcription, TranscriptWarning
from portavox_models.results import SAMPLE_RATE, Word

ResponseFormat = Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"]
NO_CHARACTER = "\ufffd"  # what bytes decode to that are not UTF-8


@dataclass(frozen=True, slots=True)
class Detail:
    """What a JSON reply holds beside the text, and what a subtitle's cue does."""

    segments: bool = True
    words: bool = False
    logprobs: bool = False
    verbose_events: bool = False
    diarized_events: bool = False
    layout: Layout = DEFAULT_LAYOUT


class Usage(TypedDict):
    type: Literal["duration"]
    seconds: float


class Logprob(TypedDict):
    token: str
    bytes: list[int]
    logprob: float


class ReplyWarning(TypedDict):
    code: str
    message: str
    start: NotRequired[float]
    end: NotRequired[float]


class OfVoice(TypedDict):
    channel: NotRequired[int]
    speaker: NotRequired[str]
    model: NotRequired[str]  # that an ensemble chose


class TimedWord(OfVoice):
    word: str
    start: float
    end: float
    confidence: float


class TimedSegment(OfVoice):
    id: int
    seek: int
    start: float
    end: float
    text: str
    tokens: list[int]
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float
    language: str
    confidence: float


class DiarizedSegment(OfVoice):
    type: Literal["transcript.text.segment"]
    id: str
    start: float
    end: float
    text: str


class Extras(TypedDict):
    logprobs: NotRequired[list[Logprob]]
    warnings: NotRequired[list[ReplyWarning]]


class TranscriptionReply(Extras):
    text: str
    usage: Usage
    language: NotRequired[str]
    duration: NotRequired[float]
    segments: NotRequired[list[TimedSegment]]
    words: NotRequired[list[TimedWord]]


class DiarizedReply(Extras):
    task: Literal["transcribe"]
    duration: float
    text: str
    segments: list[DiarizedSegment]
    usage: Usage


def render(transcription: Transcription, form: ResponseFormat, detail: Detail) -> str:
    match form:
        case "text":
            return _plain_text(transcription)
        case "srt":
            return transcription.srt(detail.layout.max_line_length, detail.layout.max_line_count)
        case "vtt":
            return transcription.vtt(detail.layout.max_line_length, detail.layout.max_line_count)
        case "json" | "verbose_json":
            return to_json(reply(transcription, detail, verbose=form == "verbose_json")).decode()
        case "diarized_json":
            return to_json(diarized_reply(transcription, detail)).decode()


def reply(transcription: Transcription, detail: Detail, *, verbose: bool) -> TranscriptionReply:
    duration, segments = round(transcription.duration, 4), transcription.segments
    body: TranscriptionReply = {
        "text": transcription.text,
        "usage": {"type": "duration", "seconds": duration},
    }
    if verbose:
        body["language"], body["duration"] = transcription.language, duration
    # Only segments say who spoke, so a reply about channels or speakers always has them.
    if (verbose and detail.segments) or any(segment.label for segment in segments):
        body["segments"] = [_timed_segment(number, segment) for number, segment in enumerate(segments)]
    if verbose and detail.words:
        body["words"] = [_timed_word(word, segment) for segment in segments for word in segment.words]
    return {**body, **extras(transcription.words, detail, transcription.warnings)}


def diarized_reply(transcription: Transcription, detail: Detail) -> DiarizedReply:
    duration, segments = round(transcription.duration, 4), transcription.segments
    return {
        "task": "transcribe",
        "duration": duration,
        "text": transcription.text,
        "segments": [diarized_segment(number, segment) for number, segment in enumerate(segments)],
        "usage": {"type": "duration", "seconds": duration},
        **extras(transcription.words, detail, transcription.warnings),
    }


def diarized_segment(number: int, segment: Segment) -> DiarizedSegment:
    """It is also a streamed event."""
    return {
        "type": "transcript.text.segment",
        "id": f"seg_{number}",
        "start": _time(segment.start),
        "end": _time(segment.end),
        "text": segment.text,
        **_voice(segment),
    }


def segment_events(
    number: int, segment: Segment, previous: Segment | None, detail: Detail, progress: float
) -> list[Mapping[str, object]]:
    delta = delta_event(segment, previous, detail, progress)
    if not detail.diarized_events:
        return [delta]
    whole = diarized_segment(number, segment)
    return [{**delta, "segment_id": whole["id"]}, whole]


def delta_event(
    segment: Segment, previous: Segment | None, detail: Detail, progress: float
) -> dict[str, object]:
    event: dict[str, object] = {"type": "transcript.text.delta", "delta": segment.text_after(previous)}
    if detail.verbose_events:
        event["progress"] = round(progress, 3)
        if detail.words:
            event["words"] = [_timed_word(word, segment) for word in segment.words]
    return {**event, **_voice(segment), **extras(segment.words, detail)}


def done_event(transcription: Transcription, detail: Detail) -> dict[str, object]:
    event = {"type": "transcript.text.done", "text": transcription.text}
    if detail.verbose_events:  # in OpenAI's event, `usage` can only count tokens
        whole = reply(transcription, detail, verbose=True)
        return {**event, **{name: value for name, value in whole.items() if name != "usage"}}
    return {**event, **extras(transcription.words, detail, transcription.warnings)}


def extras(words: Iterable[Word], detail: Detail, warnings: Sequence[TranscriptWarning] = ()) -> Extras:
    """What any reply or event adds to its text."""
    found: Extras = {"logprobs": logprobs(words)} if detail.logprobs else {}
    return {**found, "warnings": list(map(_warning, warnings))} if warnings else found


def _plain_text(transcription: Transcription) -> str:
    lines = []
    for label, turn in groupby(transcription.segments, lambda segment: segment.label):
        lines.append((label and f"[{label}] ") + printable_line(" ".join(segment.text for segment in turn)))
    return "\n".join(lines) + "\n"


def _timed_segment(number: int, segment: Segment) -> TimedSegment:
    tokens, text = segment.tokens, segment.text
    encoded = text.encode()
    confidences = [word.confidence for word in segment.words]
    return {
        "id": number,
        "seek": segment.offset * 100 // SAMPLE_RATE,
        "start": _time(segment.start),
        "end": _time(segment.end),
        "text": " " + text,  # as OpenAI's do, so that clients can join them as they are
        "tokens": [token.id for token in tokens],
        "temperature": 0.0,  # decoding is greedy
        "avg_logprob": sum(token.logprob for token in tokens) / len(tokens),
        "compression_ratio": len(encoded) / len(zlib.compress(encoded)),
        "no_speech_prob": math.prod(1 - confidence for confidence in confidences),
        "confidence": sum(confidences) / len(confidences),
        "language": segment.language,
        **_voice(segment),
    }


def timed_word(word: Word) -> TimedWord:
    start, end = _time(word.start), _time(word.end)
    timed: TimedWord = {"word": word.word, "start": start, "end": end, "confidence": word.confidence}
    return timed if word.model is None else {**timed, "model": word.model}


def _timed_word(word: Word, segment: Segment) -> TimedWord:
    return {**timed_word(word), **_voice(segment)}


def _voice(segment: Segment) -> OfVoice:
    voice: OfVoice = {} if segment.channel is None else {"channel": segment.channel}
    if segment.speaker is not None:
        voice["speaker"] = segment.speaker
    if segment.model is not None:
        voice["model"] = segment.model
    return voice


def logprobs(words: Iterable[Word]) -> list[Logprob]:
    return [
        {"token": token.text, "bytes": list(spelling), "logprob": token.logprob}
        for word in words
        for token, spelling in zip(word.tokens, _token_bytes(word), strict=True)
    ]


def _token_bytes(word: Word) -> Iterable[bytes]:
    """A token that is one byte of a character has no text of its own, so its byte is read from the word."""
    unread = "".join(word.word.split()).encode()
    is_whole = NO_CHARACTER not in word.word
    for token in word.tokens:
        spelling = unread[:1] if is_whole and token.text == NO_CHARACTER else token.text.encode()
        unread = unread.removeprefix(spelling.replace(b" ", b""))
        yield spelling


def _warning(warning: TranscriptWarning) -> ReplyWarning:
    body = ReplyWarning(code=warning.code, message=warning.message)
    if warning.start is not None:
        body["start"] = _time(warning.start)
    if warning.end is not None:
        body["end"] = _time(warning.end)
    return body


def _time(seconds: float) -> float:
    return round(seconds, 3)
