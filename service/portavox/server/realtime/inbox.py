"""Parses a session's WebSocket messages into events. Long messages and their audio are spooled to disk."""

import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, BinaryIO

from portavox.engine import Client
from portavox.errors import RequestError
from portavox.server.errors import ApiError
from portavox.server.realtime import protocol
from portavox.server.realtime.protocol import Message, StoredAudio
from portavox.server.sockets.connection import FRAGMENT_BYTES
from portavox.server.uploads.spool import spool
from portavox.settings import Settings

log = logging.getLogger(__name__)

_MAX_EVENT_ID_CHARACTERS = 512
# One thread for all sessions, since parsing the longest message takes about 100 MB.
_PARSER = ThreadPoolExecutor(1, "parse")


class Inbox:
    """Joins the fragments of one message at a time, and parses it."""

    def __init__(self, settings: Settings, client: Client) -> None:
        self.event_id: str | None = None  # the client's id for the current event, for error replies
        self._settings, self._client = settings, client
        self._files = ExitStack()
        self._file: BinaryIO | None = None  # the fragments so far
        self._spool_failed = False

    async def take(self, message: Mapping[str, Any]) -> Message | None:
        """Return the event that this message or fragment completes, or None. Its audio is readable until
        `reset`.
        """
        if "more" not in message:  # a whole message, not a fragment
            if message.get("bytes"):
                raise _binary_frame_error()
            return self._parse_text((message.get("text") or "").encode())
        if self._file is None:
            self._file = self._files.enter_context(spool(self._settings.spool_dir))
        file = self._file
        try:
            if message["is_text"] and not self._spool_failed:
                file.write(message["bytes"])
                file.flush()
        except OSError:
            self._spool_failed = True
        if message["more"]:
            return None
        if not message["is_text"]:
            raise _binary_frame_error()
        if self._spool_failed:
            log.error("Cannot spool an event")
            raise ApiError(507, "The server cannot store the event.", code="insufficient_storage")
        if file.tell() <= FRAGMENT_BYTES:
            return self._parse_file(file)
        return await self._client.run_in_order(_PARSER, partial(self._parse_file, file))

    def reset(self) -> None:
        """Discard the current message and its file."""
        self._files.close()
        self._file = None
        self._spool_failed = False
        self.event_id = None

    def _parse_text(self, text: bytes) -> Message:
        event = protocol.parse(text, self._settings)
        if isinstance(name := event.get("event_id"), str):
            self.event_id = name[:_MAX_EVENT_ID_CHARACTERS]
        return event

    def _parse_file(self, file: BinaryIO) -> Message:
        file.seek(0)
        event = self._parse_text(file.read())
        if event.get("type") != protocol.APPEND:
            return event
        audio = protocol.decode_audio(event)
        file.seek(0)
        file.write(audio)  # overwrites the longer base64 text, so the file does not grow
        return {"type": protocol.APPEND, "audio": StoredAudio(file, len(audio))}


def _binary_frame_error() -> RequestError:
    return RequestError("Events are JSON text, not binary frames. Send audio as base64.", "invalid_event")
