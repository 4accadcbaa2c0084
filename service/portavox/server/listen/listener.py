"""Decodes a client's audio into a session for each channel, and obeys its control messages."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json

from portavox.audio.live.resampler import LiveResampler
from portavox.audio.source import Block, Samples
from portavox.engine import Ticket
from portavox.errors import RequestError
from portavox.pipeline.pipeline import audio_limits
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.pipeline.stages import create_stages
from portavox.server.listen.channel import ChannelResults
from portavox.server.listen.messages import Messages
from portavox.server.listen.options import ListenOptions
from portavox.server.middleware.request_context import RequestContext
from portavox.server.service import Service
from portavox.server.sockets.lifecycle import Message
from portavox.streaming.session import Session
from portavox.tenants.meter import LimitError
from portavox_models.errors import InputError
from portavox_models.results import SAMPLE_RATE

MAX_CONTROL_BYTES = 4096
MAX_FIRST_CONTROL_BYTES = 2**19  # a session's first message may be Configure, with its lists
# A small message can hold hours of silence, and only sending shows that its client has left meanwhile.
BLOCKS_PER_SILENCE_REPORT = 60


class _Channel(NamedTuple):
    session: Session
    results: ChannelResults


class Listener:
    """One session of Deepgram's protocol, as a `Dialogue`. Call `start` first, and `close` last."""

    def __init__(
        self,
        context: RequestContext,
        ticket: Ticket,
        resolved: ResolvedRequest,
        service: Service,
        options: ListenOptions,
        send: Callable[[Message], Awaitable[None]],
    ) -> None:
        self._ticket = ticket
        self._tenant = context.tenant
        self._resolved = resolved
        self._service = service
        self._options = options
        self._messages = Messages(context.id, ticket.choice.name, options.is_punctuated)
        self._send = send
        self._limits = audio_limits(service.settings)
        self._decoder = options.decoder(self._limits)
        self._stages = create_stages(ticket, resolved, is_live=True)
        self._digest = hashlib.sha256()
        self._control = bytearray()  # the fragments of a text message so far
        self._is_first_message = True
        # A container tells its format only with its first audio.
        self._resampler: LiveResampler | None = None
        self._channels: list[_Channel] = []
        self._has_channels = asyncio.Event()

    async def start(self) -> None:
        """Load what the options need, such as the speaker model."""
        for stage in self._stages:
            await stage.start()

    def close(self) -> None:
        self._decoder.close()

    async def run(self) -> None:
        await self._has_channels.wait()
        running = [asyncio.create_task(channel.session.run()) for channel in self._channels]
        try:
            await asyncio.gather(*running)
        finally:
            for task in running:
                task.cancel()

    async def receive(self, message: Mapping[str, Any]) -> bool:
        try:
            return await self._handle(message)
        except (InputError, LimitError):
            await self._finish_turns()  # the audio before the fault still gets its text
            raise

    async def finish(self) -> None:
        await self._decode(None)
        await self._finish_turns()
        seconds = self._ticket.audio_seconds
        await self._send(self._messages.metadata(self._digest.hexdigest(), seconds, len(self._channels)))

    async def _handle(self, message: Mapping[str, Any]) -> bool:
        data: bytes = message.get("bytes") or (message.get("text") or "").encode()
        if not message.get("is_text", message.get("text") is not None):
            if not data and "more" not in message:
                return False  # an empty message is the older way to say CloseStream
            self._is_first_message = False
            self._digest.update(data)
            await self._decode(data)
            return True
        self._control += data
        if len(self._control) > (MAX_FIRST_CONTROL_BYTES if self._is_first_message else MAX_CONTROL_BYTES):
            raise RequestError("A text message is too long. Send audio as binary.", "event_too_large")
        if message.get("more"):
            return True
        control = _parse_control(self._control)
        self._control.clear()
        await self._obey(control)
        self._is_first_message = False
        return control.get("type") != "CloseStream"

    async def _finish_turns(self) -> None:
        await self._flush()
        for channel in self._channels:
            await channel.session.finish()

    async def _obey(self, control: Message) -> None:
        match control.get("type"):
            case "KeepAlive" | "CloseStream":
                pass
            case "Finalize":
                await self._finalize()
            case "Configure" if self._is_first_message:
                self._resolved = await self._options.configured(control).resolve(self._ticket, self._service)
            case "Configure":
                raise RequestError("Configure must be a session's first message.", "invalid_event", "type")
            case other:
                known = "Configure, KeepAlive, Finalize or CloseStream"
                message = f"The type of a text message is {known}, not {other!r:.60}."
                raise RequestError(message, "invalid_event", "type")

    async def _finalize(self) -> None:
        """End each channel's turn, and have each answer."""
        await self._flush()
        for session, results in self._channels:
            await results.on_finalize()
            if session.buffer.turn:
                await session.commit()
            await session.wait_for_room()
        if not self._channels:  # no audio has come, so only the options can tell how many there are
            count = self._options.channels if self._options.multichannel else 1
            self._limits.check_separate(count)
            for index in range(count):
                await self._create_results(index, count).on_finalize()

    async def _decode(self, data: bytes | None) -> None:
        """Append these bytes' audio a second at a time, so that a large message delays no other client."""
        block_count = 0
        async for block in self._decoder.decode(data):
            if block_count:
                await self._ticket.give_way()
                if data:  # a few bytes of Opus or FLAC can hold hours of silence
                    self._service.meter.check_quota(self._tenant)
            self._resampler = self._resampler or self._open_channels(block)
            await self._append(self._resampler.feed(block))
            block_count += 1
            if block_count % BLOCKS_PER_SILENCE_REPORT == 0:
                await self._channels[0].results.report_silence()

    async def _flush(self) -> None:
        if self._resampler:
            await self._append(self._resampler.flush())

    async def _append(self, samples: Samples) -> None:
        for (session, results), waveform in zip(self._channels, samples, strict=True):
            await session.append(waveform)
            await results.on_audio(session.buffer.position / SAMPLE_RATE)
            await session.wait_for_room()

    def _open_channels(self, first: Block) -> LiveResampler:
        resampler = LiveResampler(first.rate, len(first.samples), separate=self._options.multichannel)
        self._limits.check_separate(resampler.channels)
        self._channels = [
            self._create_channel(index, resampler.channels) for index in range(resampler.channels)
        ]
        self._has_channels.set()
        return resampler

    def _create_results(self, index: int, count: int) -> ChannelResults:
        return ChannelResults([index, count], self._options, self._messages, self._send)

    def _create_channel(self, index: int, count: int) -> _Channel:
        settings = self._service.settings
        results = self._create_results(index, count)
        session = Session(
            self._ticket,
            self._resolved,
            min(settings.max_buffer_seconds, settings.max_audio_seconds),
            results.on_event,
            lambda: self._service.session_backlog_seconds() / count,
            sends_interim=self._options.interim_results,
            channel=index if count > 1 else None,
            stages=self._stages,
        )
        session.buffer.set_endpointing(self._options.turn_detection)
        return _Channel(session, results)


def _parse_control(text: bytearray) -> Message:
    try:
        message = from_json(text)
    except ValueError as error:
        raise RequestError("A text message is not JSON. Send audio as binary.", "invalid_json") from error
    return message if isinstance(message, dict) else {}
