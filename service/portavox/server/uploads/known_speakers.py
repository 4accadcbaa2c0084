"""Decodes OpenAI's known speakers: names, each with a recording in a data URL. Nothing is ever fetched."""

import binascii
import io
import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import replace

from portavox.audio import AudioLimits, Recording
from portavox.audio.limits import AudioError
from portavox.errors import RequestError
from portavox.pipeline.resolved_request import KnownSpeaker
from portavox.pipeline.vad import find_voice
from portavox.server.uploads.multipart import REFERENCES_FIELD
from portavox.transcript import Span

_MAX_SPEAKERS = 4
_MAX_NAME_CHARACTERS = 64
_MIN_REFERENCE_SECONDS = 2
_MAX_REFERENCE_SECONDS = 10
_CODEC_SLACK_SECONDS = 0.2  # an encoder may add or drop this much
_NAMES_FIELD = "known_speaker_names"
_DATA_URL_HEADER = re.compile(r"\s{0,1024}data:[^,]{0,1024};base64,", re.IGNORECASE)
_STRAY_PERCENT = re.compile(rb"%(?![0-9A-Fa-f]{2})")
_BLOCK_CHARACTERS = 2**16
_WHITESPACE = string.whitespace.encode()


def known_speakers(
    names: Sequence[str], references: Sequence[str], limits: AudioLimits
) -> tuple[KnownSpeaker, ...]:
    """Validate the names and decode their references. It decodes audio, so call it off the event loop."""
    if len(names) != len(references):
        message = f"Each of the {len(names)} names needs one reference, but there are {len(references)}."
        raise RequestError(message, param=REFERENCES_FIELD)
    if len(names) > _MAX_SPEAKERS:
        raise RequestError(f"There are {len(names)} names; the limit is {_MAX_SPEAKERS}.", param=_NAMES_FIELD)
    names = [" ".join(name.split()) for name in names]
    if not all(0 < len(name) <= _MAX_NAME_CHARACTERS for name in names) or len(set(names)) < len(names):
        raise RequestError(
            f"Names must differ, and have 1 to {_MAX_NAME_CHARACTERS} characters.", param=_NAMES_FIELD
        )
    return tuple(_decode_reference(name, url, limits) for name, url in zip(names, references, strict=True))


def _decode_reference(name: str, url: str, limits: AudioLimits) -> KnownSpeaker:
    def refusal(problem: str) -> RequestError:
        return RequestError(f"The reference for {name!r} {problem}", param=REFERENCES_FIELD)

    if (content := _data_url_bytes(url)) is None:
        raise refusal("is not a data URL, like data:audio/wav;base64,UklGR... No address is ever fetched.")
    recording = Recording(
        io.BytesIO(content), replace(limits, max_seconds=_MAX_REFERENCE_SECONDS + _CODEC_SLACK_SECONDS)
    )
    wrong_length = f"must last {_MIN_REFERENCE_SECONDS} to {_MAX_REFERENCE_SECONDS} s."
    try:
        waveform = recording.read()
    except AudioError as error:
        is_long = error.code == "audio_too_long"
        raise refusal(wrong_length if is_long else f"cannot be read. {error}") from error
    if recording.duration < _MIN_REFERENCE_SECONDS - _CODEC_SLACK_SECONDS:
        raise refusal(wrong_length)
    if not (voice := find_voice(waveform, Span(0, recording.duration))):
        raise refusal("holds no voice.")
    return KnownSpeaker(name, waveform, tuple(voice))


def _data_url_bytes(url: str) -> bytes | None:
    """Return the bytes of a base64 data URL, which may be percent-encoded and wrapped, or else None.

    The media type is not read, since audio is judged by its content.
    """
    if not (header := _DATA_URL_HEADER.match(url)):
        return None
    try:
        blocks = [_unquote(block).translate(None, _WHITESPACE) for block in _blocks(url, header.end())]
        return binascii.a2b_base64(b"".join(blocks), strict_mode=True)
    except ValueError:
        return None


def _blocks(url: str, start: int) -> Iterator[bytes]:
    """Yield the URL's data in short blocks, so that no call holds the GIL for long. No escape is split."""
    while start < len(url):
        end = start + _BLOCK_CHARACTERS
        if (cut_escape := url.find("%", end - 2, end)) >= 0:
            end = cut_escape
        yield url[start:end].encode("ascii")
        start = end


def _unquote(block: bytes) -> bytes:
    """Decode percent escapes in C. `urllib.parse.unquote` would run Python code for each of millions."""
    if b"%" not in block:
        return block
    if _STRAY_PERCENT.search(block):
        raise ValueError("A percent sign begins no escape.")
    # Quoted-printable is percent-encoding with `=` in place of `%`.
    return binascii.a2b_qp(block.replace(b"=", b"%3D").replace(b"%", b"="))
