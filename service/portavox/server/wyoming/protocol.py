"""Reads and validates Wyoming events. The `wyoming` library itself checks neither their sizes nor their
types.
"""

import asyncio
import io
import locale
from collections.abc import Iterable
from importlib.metadata import version
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, ValidationError
from wyoming.event import Event, read_event
from wyoming.info import AsrModel, AsrProgram, Attribution, Info

from portavox.engine import Choice
from portavox.errors import RequestError
from portavox.server.errors import ApiError
from portavox.settings import Settings

MAX_PAYLOAD_BYTES = 4 * 2**20  # two minutes at 16 kHz. Clients send a fraction of a second at a time
# Real events have only a few lists and objects. A megabyte of them would take 50 MB to parse, on the event
# loop.
MAX_JSON_CONTAINERS = 10_000
# Home Assistant uses a service only for the languages that it lists, so a model that names none lists all.
_ANY_LANGUAGE = sorted({name[:2] for name in locale.windows_locale.values() if name[2:3] == "_"})

_Texts = Annotated[list[str], Field(fail_fast=True)]
_Data = TypeVar("_Data", bound=BaseModel)


class _Header(BaseModel, strict=True):
    type: str
    data: dict[str, Any] = {}
    data_length: int | None = Field(None, ge=0)
    payload_length: int | None = Field(None, ge=0)


class TranscribeData(BaseModel):
    """The data of a `transcribe` event."""

    name: str | None = None
    language: str | None = None
    transcript_names: _Texts | None = None
    transcript_terms: _Texts | None = None


class AudioFormat(BaseModel):
    """The data of an `audio-start` or `audio-chunk` event."""

    rate: int
    width: int = Field(ge=1, le=4)
    channels: int = Field(ge=1)


async def receive(reader: asyncio.StreamReader, settings: Settings) -> Event:
    """Return the next event, or raise EOFError if the client has left. Sizes are checked before the bytes are
    read.
    """
    try:
        line = await reader.readuntil()
        _check_containers(line)
        header = _Header.model_validate_json(line)
        data, payload = header.data_length or 0, header.payload_length or 0
        _check_size("data", data, settings.max_form_kb * 2**10)
        _check_size("payload", payload, min(MAX_PAYLOAD_BYTES, int(settings.max_upload_mb * 2**20)))
        body = await reader.readexactly(data + payload)
        _check_containers(body[:data])
        event = read_event(io.BytesIO(line + body))
    except (ValidationError, asyncio.LimitOverrunError, TypeError, RecursionError):
        event = None
    if event is None:
        raise RequestError("That is not an event of the Wyoming protocol.", "invalid_event")
    return event


def data_of(event: Event, kind: type[_Data]) -> _Data:
    """Return an event's data, validated as a `kind`."""
    try:
        return kind.model_validate(event.data)
    except ValidationError as error:
        problem = error.errors()[0]
        raise RequestError(f"`{problem['loc'][0]}` of {event.type}: {problem['msg']}.") from error


def info(models: Iterable[Choice]) -> Info:
    """Return the answer to `describe`, which lists the models and their languages."""
    ours: dict[str, Any] = {"attribution": Attribution("Portavox", ""), "installed": True}
    offered = [
        AsrModel(
            model.name,
            description=None,
            version=None,
            languages=list(model.languages or _ANY_LANGUAGE),
            **ours,
        )
        for model in models
    ]
    program = AsrProgram(
        "Portavox",
        description="Speech to text",
        version=version("portavox"),
        models=offered,
        supports_transcript_streaming=True,
        **ours,
    )
    return Info(asr=[program])


def _check_containers(text: bytes) -> None:
    """Refuse JSON that may hold too many lists and objects, without parsing it."""
    if text.count(b"[") + text.count(b"{") > MAX_JSON_CONTAINERS:
        message = f"An event may have at most {MAX_JSON_CONTAINERS} lists and objects."
        raise ApiError(413, message, code="event_too_large")


def _check_size(part: str, size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise ApiError(413, f"An event's {part} may have at most {max_bytes} bytes.", code="event_too_large")
