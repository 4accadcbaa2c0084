"""POST /v1/audio/transcriptions."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field, field_validator
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from portavox.api.errors import ERROR_RESPONSES, ApiError, as_api_error
from portavox.api.exchange import Exchange, exchange_of
from portavox.api.service import Service, service_of
from portavox.api.uploads import Track, UploadRoute, accept_upload, form_schema, warnings_header
from portavox.audio import Recording
from portavox.formats import replies
from portavox.formats.replies import Detail, ResponseFormat, TranscriptionReply
from portavox.formats.transcription import Segment
from portavox.hints import check_keywords, choose_language, spell_keywords
from portavox.speech import pipeline

router = APIRouter(route_class=UploadRoute)

MEDIA_TYPES = {
    "json": "application/json",
    "verbose_json": "application/json",
    "text": "text/plain",
    "srt": "text/plain",
    "vtt": "text/vtt",
}
LONG_REPLY_SECONDS = 120  # of audio; a longer one's reply would hold up the event loop
KEEP_ALIVE_SECONDS = 15


class TranscriptionForm(BaseModel):
    model: str = Field(
        "", description="Any string. The header X-Portavox-Model names the model that answered."
    )
    response_format: ResponseFormat = "json"
    stream: bool = Field(False, description="Send the text as server-sent events while it is transcribed.")
    timestamp_granularities: list[Literal["word", "segment"]] = Field(
        ["segment"], alias="timestamp_granularities[]", description="The times that verbose_json holds."
    )
    include: list[Literal["logprobs"]] = Field(
        [], alias="include[]", description="Add token log-probabilities."
    )
    keywords: list[str] = Field([], alias="keywords[]", description="Names and jargon to favour.")
    channels: pipeline.Channels = Field("mix", description="separate transcribes and labels each channel.")
    track: Track = None
    language: str = Field("", description="An ISO 639-1 code that the model knows.")
    languages: list[str] = Field([], alias="languages[]", description="Several such codes.")
    prompt: str = Field("", description="Accepted and not used; see keywords[].")
    temperature: float = Field(0, ge=0, le=1, description="Accepted and not used: decoding is greedy.")

    @field_validator("response_format", mode="before")
    @classmethod
    def _explain_diarization(cls, value: object) -> object:
        if value == "diarized_json":
            raise ValueError(
                "diarized_json is not supported, since these models do not tell speakers apart. "
                "If each speaker has a channel, send channels=separate"
            )
        return value


_TEXT = {"schema": {"type": "string"}}
_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {
        "model": TranscriptionReply,
        "description": "The transcript in the format that was asked for, or its events with stream=true.",
        "content": {"text/plain": _TEXT, "text/vtt": _TEXT, "text/event-stream": {}},
    }
}


@router.post(
    "/v1/audio/transcriptions",
    openapi_extra=form_schema(TranscriptionForm),
    responses=_RESPONSES | ERROR_RESPONSES,
)
async def transcribe(request: Request) -> Response:
    """Transcribe a recording of any length."""
    upload, service = await accept_upload(request, TranscriptionForm), service_of(request)
    form = upload.form
    detail = _detail(form, service)
    keywords = await _keywords(form, service)
    limits = pipeline.audio_limits(service.settings)
    recording = Recording(upload.file, limits, separate=form.channels == "separate", track=form.track)
    work = pipeline.Pipeline(recording, upload.ticket, keywords)
    if form.stream:
        parts = work.stream()
        first = await anext(parts)  # until now, bad audio and overload can still have their own status
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        events = _events(first, parts, work, detail, exchange_of(request.scope))
        return StreamingResponse(events, media_type="text/event-stream", headers=headers)

    transcription = await work.run()
    if transcription.duration > LONG_REPLY_SECONDS:
        body = await asyncio.to_thread(replies.render, transcription, form.response_format, detail)
    else:
        body = replies.render(transcription, form.response_format, detail)
    headers = warnings_header(transcription.warnings)
    return Response(body, media_type=MEDIA_TYPES[form.response_format], headers=headers)


def _detail(form: TranscriptionForm, service: Service) -> Detail:
    if form.stream and form.response_format not in ("json", "text"):
        message = f"A stream holds text alone: use stream=true with json or text, not {form.response_format}."
        raise ApiError(400, message, code="invalid_value", param="stream")
    param = "languages" if form.languages else "language"
    return Detail(
        language=choose_language(
            [form.language, *form.languages], service.engine.recognizer.languages, param
        ),
        segments="segment" in form.timestamp_granularities,
        words="word" in form.timestamp_granularities,
        logprobs="logprobs" in form.include,
    )


async def _keywords(form: TranscriptionForm, service: Service) -> tuple[str, ...]:
    if not form.keywords:
        return ()
    check_keywords(form.keywords, service.settings.max_keywords, service.settings.max_keyword_length)
    return await asyncio.to_thread(spell_keywords, form.keywords, service.engine.recognizer.normalize)


async def _events(
    first: list[Segment],
    parts: AsyncGenerator[list[Segment]],
    work: pipeline.Pipeline,
    detail: Detail,
    exchange: Exchange,
) -> AsyncIterator[bytes]:
    segments: list[Segment] = []
    part: list[Segment] | None = first
    sent_at = time.monotonic()
    try:
        async with aclosing(parts):
            while part is not None:
                for segment in part:
                    yield _event(replies.delta_event(segment, segments[-1] if segments else None, detail))
                    segments.append(segment)
                    sent_at = time.monotonic()
                if time.monotonic() - sent_at > KEEP_ALIVE_SECONDS:  # a long stretch with no words
                    yield b": working\n\n"
                    sent_at = time.monotonic()
                part = await anext(parts, None)
        whole = work.transcription
        yield await asyncio.to_thread(lambda: _event(replies.done_event(whole, detail)))
    except Exception as error:
        failure = as_api_error(error)
        exchange.error_code = failure.code  # the status is already 200, so only this tells the log
        yield _event(failure.body)


def _event(payload: object) -> bytes:
    return b"data: " + to_json(payload) + b"\n\n"
