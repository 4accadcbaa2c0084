"""One client: its questions, its utterances in turn, and how it is let go."""

import asyncio
import logging
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from socket import socket

from wyoming.asr import Transcript, TranscriptChunk, TranscriptStart, TranscriptStop
from wyoming.error import Error
from wyoming.event import Event, Eventable, async_write_event
from wyoming.ping import Ping, Pong

from portavox.engine import OverloadedError, Ticket
from portavox.errors import RequestError
from portavox.server.addresses import client_at, is_in_networks
from portavox.server.errors import ApiError, as_api_error
from portavox.server.middleware.request_context import CLIENT_LEFT
from portavox.server.service import Service
from portavox.server.wyoming import protocol
from portavox.server.wyoming.protocol import Format, Wishes, data_of
from portavox.server.wyoming.utterance import Utterance
from portavox.telemetry import logs, tracing

log = logging.getLogger(__name__)

ROUTE = "wyoming"  # in the log and the metrics
SPARE_CONNECTIONS = 64  # beside --max-sessions, for clients that are not speaking
_OF_AN_UTTERANCE = {"transcribe", "audio-start", "audio-chunk", "audio-stop"}
_LEFT = (EOFError, ConnectionError)


async def listen(service: Service, listener: socket) -> asyncio.Server:
    """Serve Wyoming on a bound socket. `Service.drain` waits for the utterances that have begun."""
    return await asyncio.start_server(handler(service), sock=listener)


def handler(service: Service) -> Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]:
    connections: set[Connection] = set()

    async def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection, networks = Connection(service, reader, writer), service.settings.wyoming_allow
        if networks and not is_in_networks(connection.host, networks):
            await connection.deny()  # it is not counted, so it cannot use up the connections of others
            return
        connections.add(connection)
        try:
            await connection.run(
                has_room=len(connections) <= service.settings.max_sessions + SPARE_CONNECTIONS
            )
        finally:
            connections.remove(connection)

    return connected


class Connection:
    def __init__(self, service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._service, self._reader, self._writer = service, reader, writer
        self._ticket: Ticket | None = None  # the utterance's, once it is admitted
        self.host: str = (writer.get_extra_info("peername") or [""])[0]

    async def deny(self) -> None:
        """Tell a client that its address may not use Wyoming, and close the connection."""
        message = f"The address {self.host} may not use Wyoming. Allow it with --wyoming-allow."
        log.warning("%s", message)
        self._service.metrics.requests.labels(ROUTE, 403).inc()
        with closing(self._writer), suppress(OSError):
            await self._refuse(ApiError(403, message, code="address_not_allowed"))

    async def run(self, has_room: bool) -> None:
        """Any error ends the connection: Home Assistant waits for either a transcript or that."""
        try:
            if not has_room:
                raise OverloadedError(
                    "Too many connections are open. Try again shortly.", "too_many_sessions"
                )
            while True:
                await self._transcribe(await self._next())
        except _LEFT:
            pass
        except Exception as error:
            with suppress(OSError):
                await self._refuse(as_api_error(error))
        finally:
            self._writer.close()

    async def _transcribe(self, first: Event) -> None:
        client = client_at(self.host)
        with tracing.request(ROUTE), self._reported(), self._service.admit_session(client) as ticket:
            self._ticket = ticket
            wishes = data_of(first, Wishes) if first.type == "transcribe" else Wishes()
            utterance = await Utterance.begin(ticket, wishes, self._service, self._show)
            listening = asyncio.create_task(self._listen(utterance, first))
            hearing = asyncio.create_task(utterance.session.run())
            try:
                done, _ = await asyncio.wait([listening, hearing], return_when=asyncio.FIRST_COMPLETED)
            finally:
                listening.cancel()
                hearing.cancel()
                await asyncio.gather(listening, hearing, return_exceptions=True)  # frees the reader
            await self._send(done.pop().result())
            await self._send(TranscriptStop())

    async def _listen(self, utterance: Utterance, event: Event) -> Transcript:
        if event.type == "transcribe":
            event = await self._more()
        await self._send(TranscriptStart(language=utterance.language))
        while event.type != "audio-stop":
            if event.type == "transcribe":
                raise RequestError("`transcribe` comes once, before an utterance's audio.", "invalid_event")
            await utterance.add(data_of(event, Format), event.payload or b"")
            event = await self._more()
        return await utterance.finish()

    async def _more(self) -> Event:
        async with _within(self._service.settings.stall_timeout, "audio", "audio_stalled"):
            return await self._next()

    async def _next(self) -> Event:
        """The next event of an utterance. Questions are answered on the way, and the unknown is dropped."""
        while True:
            async with _within(self._service.settings.idle_timeout, "event", "session_idle"):
                event = await protocol.receive(self._reader, self._service.settings)
            await asyncio.sleep(0)  # events that are already here would otherwise never let other tasks run
            if event.type in _OF_AN_UTTERANCE:
                return event
            if event.type == "describe":
                self._service.engine.check_ready()
                await self._send(protocol.info(self._service.engine.models.choices.values()))
            elif event.type == "ping":
                await self._send(Pong(Ping.from_event(event).text))

    async def _show(self, text: str) -> None:
        """Each replaces the last, so a client that reads only at the end can do without some."""
        if not self._writer.transport.get_write_buffer_size():
            await self._send(TranscriptChunk(text))

    async def _send(self, message: Eventable) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        try:
            async with asyncio.timeout(self._service.settings.stall_timeout):
                await async_write_event(message.event(), self._writer)
        except TimeoutError:
            self._writer.transport.abort()
            raise ConnectionAbortedError from None

    async def _refuse(self, error: ApiError) -> None:
        """Read on for a while: clients send all their audio first, and a reset would hide the reason."""
        await self._send(Error(str(error), error.code))
        self._writer.write_eof()
        async with asyncio.timeout(self._service.settings.stall_timeout):
            while await self._reader.read(2**16):
                pass

    @contextmanager
    def _reported(self) -> Iterator[None]:
        """An utterance is logged and counted like a request, with the status that it would have had."""
        logs.request_id.set(request_id := uuid.uuid4().hex)
        start, status, code = time.monotonic(), 200, None
        try:
            yield
        except _LEFT:
            status = CLIENT_LEFT
            raise
        except Exception as error:
            failure = as_api_error(error)
            status, code = failure.status, failure.code
            raise failure from error
        finally:
            metrics, self._ticket = (self._ticket or self._service).metrics, None
            metrics.requests.labels(ROUTE, status).inc()
            fields: dict[str, object] = {"route": ROUTE, "status": status}
            fields["duration_ms"] = round(1000 * (time.monotonic() - start), 1)
            if code:
                fields["code"] = code
            log.info("request", extra={"fields": fields | tracing.annotate_request(request_id, fields)})


@asynccontextmanager
async def _within(seconds: float, awaited: str, code: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise ApiError(408, f"The client sent no {awaited} for {seconds:g} s.", code=code) from None
