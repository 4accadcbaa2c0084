"""Decodes a live stream in a container, such as the Ogg or WebM Opus that a browser's MediaRecorder sends.

FFmpeg pulls its input with blocking reads, so each stream has a thread. That thread and the event loop take
turns: the thread runs only while `decode` waits for it, so it never gets ahead of the session.
"""

import asyncio
import queue
import threading
from collections.abc import AsyncIterator
from contextlib import suppress

import av
import numpy as np

from portavox.audio.decoders.ffmpeg import frame_samples
from portavox.audio.decoders.timeline import MIN_GAP_SECONDS
from portavox.audio.limits import AudioError, AudioLimits
from portavox.audio.source import Block, Samples, to_float

# FFmpeg's own probe would wait for 2 kB, which is half a second of Opus.
_FORMATS = {b"OggS": "ogg", b"\x1a\x45\xdf\xa3": "matroska", b"fLaC": "flac", b"RIFF": "wav"}
_MAGIC_BYTES = 4
_OPEN_OPTIONS = {"probesize": "32", "analyzeduration": "1", "max_probe_packets": "1"}
_WAV_OPTIONS = {"ignore_length": "1", "max_size": "1024"}  # a live header cannot know the length
MAX_BYTES_WITHOUT_AUDIO = 4 << 20  # FFmpeg may keep all that it reads while it looks for a packet
MAX_BLOCK_SECONDS = 1
MAX_GAP_SECONDS = 60  # a longer jump in the timestamps is a clock reset


class ContainerDecoder:
    """Decodes the first audio track of an Ogg, WebM, Matroska, FLAC or WAV stream. Always `close` it."""

    def __init__(self, limits: AudioLimits) -> None:
        self._limits = limits
        self._loop = asyncio.get_running_loop()
        self._thread: threading.Thread | None = None
        self._has_ended = False
        self._is_closed = False
        self._unread = bytearray()
        self._may_run = queue.SimpleQueue[None]()
        # What the thread gives as it pauses: audio, a failure, or None if it needs more bytes or is done.
        self._handed_over = asyncio.Queue[Block | Exception | None]()
        self._decoded: list[Samples] = []
        self._decoded_frames = 0
        self._rate = 0
        self._next_timestamp: float | None = None  # in seconds: where the last frame ended
        self._bytes_without_audio = 0

    async def decode(self, data: bytes | None) -> AsyncIterator[Block]:
        """Yield the audio that the next bytes complete, in blocks of about a second at most. None ends it."""
        self._has_ended = data is None
        self._unread += data or b""
        if not self._thread:
            if len(self._unread) < _MAGIC_BYTES:
                return
            self._thread = threading.Thread(target=self._run, args=[self._format()], daemon=True)
            self._thread.start()
        while True:
            self._may_run.put(None)
            result = await self._handed_over.get()
            if isinstance(result, Exception):
                raise result
            if result is None:
                return
            yield result

    def close(self) -> None:
        """End the thread, which then hands nothing over."""
        self._is_closed = self._has_ended = True
        self._may_run.put(None)

    def read(self, size: int) -> bytes:
        """Give FFmpeg the next bytes, on the thread. No bytes mean the end of the stream."""
        while not self._unread and not self._has_ended:
            self._hand_over_audio()
            self._hand_over(None)
        if self._is_closed or self._bytes_without_audio > MAX_BYTES_WITHOUT_AUDIO:
            return b""
        data = bytes(self._unread[:size])
        del self._unread[:size]
        self._bytes_without_audio += len(data)
        return data

    def _format(self) -> str:
        if name := _FORMATS.get(bytes(self._unread[:_MAGIC_BYTES])):
            return name
        message = (
            "The audio does not begin with an Ogg, WebM, FLAC or WAV header. "
            "For raw samples, send `encoding` and `sample_rate`."
        )
        raise AudioError("unsupported_audio", message, "encoding")

    def _run(self, format_name: str) -> None:
        self._may_run.get()
        outcome: Exception | None = None
        try:
            self._decode_stream(format_name)
        except av.FFmpegError:
            is_cut_short = self._has_ended and self._rate > 0  # a recorder may stop inside its last packet
            outcome = None if is_cut_short else _damaged()
        except Exception as error:
            outcome = error
        self._hand_over_audio()
        self._hand_over(outcome)

    def _decode_stream(self, format_name: str) -> None:
        options = _OPEN_OPTIONS | (_WAV_OPTIONS if format_name == "wav" else {})
        with av.open(
            self, "r", format_name, container_options=options, metadata_errors="ignore"
        ) as container:
            if not container.streams.audio:
                raise AudioError("no_audio_track", "The stream has no sound track.", "encoding")
            stream = container.streams.audio[0]
            stream.codec_context.thread_count = 1
            if stream.codec_context.name == "flac":  # a frame with a wrong checksum would decode as noise
                stream.codec_context.options = {"err_detect": "crccheck+explode"}
            for frame in container.decode(stream):
                if format_name == "flac" and frame.pts is None:  # FFmpeg has lost count of the frames
                    raise _damaged()
                self._add_frame(frame)
        if not self._has_ended:  # FFmpeg has given up, and what the client sends next would be lost
            raise _damaged()

    def _add_frame(self, frame: av.AudioFrame) -> None:
        """Add a frame's samples, after silence for any that are missing, so that later times stay right."""
        rate, channels = frame.sample_rate, frame.layout.nb_channels
        self._limits.check_format(rate, channels)
        gap_seconds = self._gap_before(frame)
        if MIN_GAP_SECONDS < gap_seconds <= MAX_GAP_SECONDS:
            self._hand_over_audio()
            for remaining in range(round(gap_seconds * rate), 0, -rate):
                self._add(np.zeros((channels, min(remaining, rate)), np.float32), rate)
        self._add(to_float(frame_samples(frame)), rate)

    def _gap_before(self, frame: av.AudioFrame) -> float:
        """Return the seconds between the last frame and this one, by their timestamps."""
        expected, timestamp = self._next_timestamp, frame.time
        self._next_timestamp = None if timestamp is None else timestamp + frame.samples / frame.sample_rate
        return 0.0 if expected is None or timestamp is None else timestamp - expected

    def _add(self, samples: Samples, rate: int) -> None:
        if self._decoded and (rate, len(samples)) != (self._rate, len(self._decoded[0])):
            self._hand_over_audio()
        self._rate = rate
        self._decoded.append(samples)
        self._decoded_frames += samples.shape[1]
        self._bytes_without_audio = 0
        if self._decoded_frames >= MAX_BLOCK_SECONDS * self._rate:
            self._hand_over_audio()

    def _hand_over_audio(self) -> None:
        if self._decoded:
            block = Block(np.concatenate(self._decoded, axis=1), self._rate)
            self._decoded = []
            self._decoded_frames = 0
            self._hand_over(block)

    def _hand_over(self, result: Block | Exception | None) -> None:
        """Give the event loop a result, and pause the thread until it is wanted again."""
        if not self._is_closed:
            with suppress(RuntimeError):  # the loop has been closed
                self._loop.call_soon_threadsafe(self._handed_over.put_nowait, result)
                self._may_run.get()


def _damaged() -> AudioError:
    return AudioError("corrupt_audio", "The stream is damaged, and cannot be decoded further.", "encoding")
