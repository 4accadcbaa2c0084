"""`POST /v1/subtitles`: subtitles of words that already have times, so that an edit needs no model."""

import codecs
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from portavox.engine.text_work import run_text_work
from portavox.formats.subtitles import DEFAULT_LINE_CHARACTERS, DEFAULT_LINE_COUNT
from portavox.formats.timed_words import read_timed_words
from portavox.server.errors import ERROR_RESPONSES, ApiError
from portavox.server.routes.transcriptions import MEDIA_TYPES
from portavox.server.service import service_of
from portavox.server.uploads.forms import LineCount, LineLength, accept_upload, form_schema, warnings_header

router = APIRouter()

TIMED_SIZE = 8  # words with their times are about this many times the size of their text
TEXT_SIZE = 2  # times --max-form-kb. Escaping and line breaking take many times the memory of the text


class SubtitleForm(BaseModel):
    response_format: Literal["srt", "vtt"] = "srt"
    max_line_length: LineLength = DEFAULT_LINE_CHARACTERS
    max_line_count: LineCount = DEFAULT_LINE_COUNT


@router.post(
    "/v1/subtitles",
    openapi_extra=form_schema(SubtitleForm, "JSON with timed `words`, such as an edited verbose_json reply."),
    response_class=Response,
    responses={200: {"content": {"text/plain": {}, "text/vtt": {}}}, **ERROR_RESPONSES},
)
async def write_subtitles(request: Request) -> Response:
    """Make subtitles of timed words, without the recording."""
    upload = await accept_upload(request, SubtitleForm)
    form, form_kb = upload.form, service_of(request).settings.max_form_kb
    limit_kb, max_characters = TIMED_SIZE * form_kb, TEXT_SIZE * form_kb * 2**10

    def write() -> str:
        content = upload.file.read(limit_kb * 2**10 + 1)
        if len(content) > limit_kb * 2**10:
            message = f"The timed words are larger than the limit of {limit_kb} KiB."
            raise ApiError(413, message, code="upload_too_large", param="file")
        said = read_timed_words(content.removeprefix(codecs.BOM_UTF8))
        if sum(len(word.word) + len(word.speaker or "") for word in said.words) > max_characters:
            message = f"The words and their speakers have more than the limit of {max_characters} characters."
            raise ApiError(413, message, code="upload_too_large", param="file")
        writer = said.srt if form.response_format == "srt" else said.vtt
        return writer(form.max_line_length, form.max_line_count)

    body, headers = await run_text_work(upload.ticket, write), warnings_header(upload.warnings)
    return Response(body, media_type=MEDIA_TYPES[form.response_format], headers=headers)
