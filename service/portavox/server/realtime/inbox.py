"""A session's messages turned into events. A long one waits on disk, and so does its audio."""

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
from portavox.server.realtime.connection import FRAGMENT
from portavox.server.realtime.protocol import Message, StoredAudio
from portavox.server.uploads.spool import spool
from portavox.settings import Settings

log = logging.getLogger(__name__)

_MAX_EVENT_ID = 512  # characters
_PARSER = ThreadPoolExecutor(1, "parse")  # the longest message takes about 100 MB while it is parsed


class Inbox:
    def __init__(self, settings: Settings, client: Client) -> None:
        self.event_id: str | None = None  # the client's name for the event, as soon as it is known
        self._settings, self._client = settings, client
        self._files = ExitStack()
        self._file: BinaryIO | None = None  # the fragments so far
        self._is_lost = False

    async def take(self, message: Mapping[str, Any]) -> Message | None:
        """The event that this message ends, if any. Its audio can be read until `done`."""
        if "more" not in message:
            if message.get("bytes"):
                raise _binary()
            return self._event((message.get("text") or "").encode())
        file = self._file = self._file or self._files.enter_context(spool(self._settings.spool_dir))
        try:
            if message["is_text"] and not self._is_lost:
                file.write(message["bytes"])
                file.flush()
        except OSError:
            self._is_lost = True
        if message["more"]:
            return None
        if not message["is_text"]:
            raise _binary()
        if self._is_lost:
            log.error("Cannot spool an event")
            raise ApiError(507, "The server cannot store the event.", code="insufficient_storage")
        if file.tell() <= FRAGMENT:
            return self._parse(file)
        return await self._client.run_in_order(_PARSER, partial(self._parse, file))

    def done(self) -> None:
        self._files.close()
        self._file, self._is_lost, self.event_id = None, False, None

    def _event(self, text: bytes) -> Message:
        event = protocol.parse(text, self._settings)
        if isinstance(name := event.get("event_id"), str):
            self.event_id = name[:_MAX_EVENT_ID]
        return event

    def _parse(self, file: BinaryIO) -> Message:
        file.seek(0)
        event = self._event(file.read())
        if event.get("type") != protocol.APPEND:
            return event
        audio = protocol.decoded(event)
        file.seek(0)
        file.write(audio)  # over its base64, so it needs no more room
        return {"type": protocol.APPEND, "audio": StoredAudio(file, len(audio))}


def _binary() -> RequestError:
    return RequestError("Events are JSON text, not binary frames. Send audio as base64.", "invalid_event")
