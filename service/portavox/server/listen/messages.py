"""Builds the JSON messages of Deepgram's live protocol."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from string import ascii_uppercase

from portavox.formats.replies import timed_word
from portavox.pipeline.formatting.redaction import Marker
from portavox.pipeline.formatting.rewriting import split_punctuation
from portavox.pipeline.words import mean_confidence
from portavox.server.errors import ApiError
from portavox.server.sockets.lifecycle import Message
from portavox.transcript import Span
from portavox_models.results import Word, join_words

_VERSION = version("portavox")


class Messages:
    """Builds the messages of one session, which all name its request and its model."""

    def __init__(self, request_id: str, model: str, is_punctuated: bool) -> None:
        self._request_id = request_id
        self._is_punctuated = is_punctuated
        self._created = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        self._model_id = str(uuid.uuid5(uuid.NAMESPACE_URL, model))
        self._model = {"name": model, "version": _VERSION, "arch": "portavox"}

    def results(self, channel_index: Sequence[int], span: Span, words: Sequence[Word]) -> Message:
        """Return an interim result. Its times count from the start of the session."""
        shown = words if self._is_punctuated else [replace(word, word=_plain(word)) for word in words]
        alternative = {
            "transcript": join_words(word for word in shown if word.word),
            "confidence": mean_confidence(words) if words else 0.0,
            "words": [_word(word) for word in words],
        }
        return {
            "type": "Results",
            "channel_index": channel_index,
            "start": round(span.start, 3),
            "duration": round(span.seconds, 3),
            "is_final": False,
            "speech_final": False,
            "from_finalize": False,
            "channel": {"alternatives": [alternative]},
            "metadata": {
                "request_id": self._request_id,
                "model_info": self._model,
                "model_uuid": self._model_id,
            },
        }

    def metadata(self, sha256: str, seconds: float, channels: int) -> Message:
        """Return the message that ends a session. `sha256` is that of the audio's bytes."""
        return {
            "type": "Metadata",
            "transaction_key": "deprecated",
            "request_id": self._request_id,
            "sha256": sha256,
            "created": self._created,
            "duration": round(seconds, 3),
            "channels": channels,
            "models": [self._model_id],
            "model_info": {self._model_id: self._model},
        }


def error_message(error: ApiError) -> Message:
    """Return the message that says why the server is closing the session."""
    return {"type": "Error", "description": str(error), "code": error.code, "param": error.param}


def _word(word: Word) -> Message:
    fields: Message = {**timed_word(word), "word": _plain(word), "punctuated_word": word.word}
    if word.speaker:
        fields["speaker"] = _speaker_number(word.speaker)
    return fields


def _plain(word: Word) -> str:
    """Return a word in lower case and without the punctuation around it. A marker stays as it is."""
    return f"[{word.kind.upper()}]" if isinstance(word, Marker) else split_punctuation(word.word).key


def _speaker_number(name: str) -> int:
    """Return 0 for the speaker A, 25 for Z, 26 for AA and so on."""
    number = 0
    for letter in name:
        number = number * len(ascii_uppercase) + ascii_uppercase.index(letter) + 1
    return number - 1
