"""Compressed audio, and the sound track of a video, through the FFmpeg libraries that PyAV ships."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard
from numpy.typing import NDArray

from portavox.audio import truncation
from portavox.audio.limits import AudioError, Limits, check_track
from portavox.audio.source import Block, Source, block_frames, to_float
from portavox.audio.warnings import DAMAGED, TRUNCATED, other_tracks

# Only containers that hold their own audio: a playlist or script would name other files and URLs.
CONTAINERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,mxf,nistsphere,ogg,"
    "w64,wav,wv"
)
TIMED = ("mov", "matroska", "ogg", "flac", "flv")  # the rest have no timestamps, or ones that may jump
HEADERLESS = ("mp3", "aac")  # FFmpeg may take anything for these. Each of their frames starts with 0xFF.
SHORTEST_GAP = 0.5  # seconds; smaller jumps in the timestamps are jitter, or a recorder starting up
MAX_BAD_PACKETS = 10_000  # in a row: minutes of audio
MAX_PACKET_BYTES = 64 << 20  # FFmpeg keeps all that it reads while it looks for the end of a packet
LONGEST_PADDING = 1 << 20  # bytes
AMR_PAUSE_BYTES = 6  # a phone sends packets no longer than this while nobody speaks
SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}

Raw = tuple[NDArray[Any], int]  # [channels, frames] in the codec's own type, and the rate


def read_blocks(source: Source, limits: Limits, track: int | None) -> Generator[Block]:
    container = _open(source)
    if (container.duration or 0) / av.time_base > limits.max_seconds:
        with container:
            _Track(container, source, track).measure(limits)
        container = _open(source)
    with container:
        yield from _gather(_Track(container, source, track).decode(limits))


def _open(source: Source) -> InputContainer:
    source.seek(0)
    if source.read_at(4, 4) != b"ftyp":  # an MP4's index may be spread over all of it
        source.longest_run = MAX_PACKET_BYTES
    try:
        return av.open(source, "r", container_options=_options(), metadata_errors="ignore")
    except av.FFmpegError:
        if truncation.ends_early(source):
            message = "The file is cut short, and the header or index needed to decode it is missing."
            raise AudioError("corrupt_audio", message) from None
        raise AudioError(
            "unsupported_audio",
            "The file is not audio in a supported format (such as WAV, FLAC, MP3, Ogg, M4A, MP4 or WebM), "
            "or its header is damaged.",
        ) from None


@cache
def _options() -> dict[str, str]:
    # Opening a file decodes a little of every stream. No picture, of whatever size, is to be among them.
    codecs = []
    for name in av.codecs_available:
        with suppress(ValueError):  # an encoder only
            if av.Codec(name, "r").type == "audio":
                codecs.append(name)
    return {"format_whitelist": CONTAINERS, "protocol_whitelist": "none", "codec_whitelist": ",".join(codecs)}


class _Track:
    """One of a container's audio streams. What does not decode is noted among the source's warnings."""

    def __init__(self, container: InputContainer, source: Source, track: int | None) -> None:
        self._container, self._source, self._format = container, source, container.format.name
        self._stream = _choose_stream(container, track)
        if track is None and len(tracks := container.streams.audio) > 1:
            source.warn(other_tracks(tracks.index(self._stream), len(tracks)))
        self._tick = float(self._stream.time_base or 0)  # seconds
        self._codec = self._stream.codec_context
        self._codec.thread_count = 1  # requests are decoded side by side already
        if self._codec.name == "flac":
            self._codec.options = {"err_detect": "crccheck+explode"}  # or damage decodes as loud noise
        self._decoded = self._reached = 0.0  # seconds of sound, and the time at which the last of it ends
        self._ends_badly = False

    def measure(self, limits: Limits) -> None:
        """Refuse a long file before hours of it are transcribed. Its header may be wrong, so count."""
        seconds = -1.0  # a near thing is left for decoding to settle
        for packet in self._packets():
            seconds += (packet.duration or 0) * self._tick
            limits.check_length(seconds)

    def decode(self, limits: Limits) -> Iterator[Raw]:
        """The sound, with silence wherever some is missing, so that subtitles stay with the picture."""
        timed = self._format.startswith(TIMED)
        clock = (self._container.start_time or 0) / av.time_base
        for frame, gap in self._frames():
            rate, channels, time = frame.sample_rate, frame.layout.nb_channels, frame.time
            limits.check_format(rate, channels)
            if timed and time is not None and time - clock > SHORTEST_GAP:
                gap = time - clock
            if gap > 0:
                limits.check_length(gap)
                yield from _silence(round(gap * rate), channels, rate)
                clock += gap
            seconds = frame.samples / rate
            clock += seconds
            self._decoded += seconds
            self._reached = max(self._decoded, (time or 0) + seconds)
            yield _samples(frame), rate
        self._judge()

    def _packets(self) -> Iterator["av.Packet[Any]"]:
        try:
            for packet in self._container.demux():
                self._source.run = 0
                if packet.stream is self._stream:
                    yield packet
        except av.FFmpegError:
            self._ends_badly = True
        except IndexError:  # PyAV's, at the very end, if a stream appeared that the header did not list
            pass

    def _frames(self) -> Iterator[tuple[av.AudioFrame, float]]:
        """Each frame, and the seconds that were lost just before it."""
        failures, lost, last = 0, 0.0, None
        for packet in self._packets():
            try:
                frames = self._codec.decode(packet)
            except av.FFmpegError:
                lost += (packet.duration or 0) * self._tick
                failures += self._should_decode(packet)
                if failures > MAX_BAD_PACKETS:
                    break
                continue
            if packet.size:
                if failures:
                    self._source.warn(DAMAGED)
                failures, last = 0, packet
            for frame in frames:
                if frame.samples and frame.sample_rate:
                    yield frame, lost
                    lost = 0
        half_a_frame = self._format == "mp3" and last and truncation.mp3_frame_ends_early(bytes(last))
        self._ends_badly |= bool(failures or half_a_frame)

    def _should_decode(self, packet: "av.Packet[Any]") -> bool:
        if self._format in HEADERLESS:  # not tags or padding
            return packet.size > LONGEST_PADDING or bytes(packet).startswith(b"\xff")
        return not (self._codec.name.startswith("amr") and packet.size <= AMR_PAUSE_BYTES)

    def _judge(self) -> None:
        damaged, promised = DAMAGED in self._source.warnings, self._promised_seconds()
        if not self._decoded and (self._ends_badly or damaged or self._format in HEADERLESS):
            raise AudioError("corrupt_audio", "The audio is corrupt: none of it can be decoded.")
        if self._ends_badly or self._reached < promised:
            self._source.warn(TRUNCATED)
        elif self._decoded < promised:
            self._source.warn(DAMAGED)

    def _promised_seconds(self) -> float:
        """The least length that the header allows, or 0. FFmpeg guesses most others from the bit rate."""
        if self._format == "flac":
            return (self._stream.duration or 0) * self._tick - 0.001
        if self._format == "mp3" and (rate := self._codec.sample_rate):
            frames = truncation.mp3_stated_frames(self._source) - 6  # the encoder's padding is not played
            return frames * (1152 if rate >= 32_000 else 576) / rate
        return 0.0


def _choose_stream(container: InputContainer, track: int | None) -> av.AudioStream:
    if not (streams := container.streams.audio):
        raise AudioError("no_audio_track", "The file has no audio track.")
    if track is not None:
        check_track(track, len(streams))
        streams = streams[track : track + 1]
    decodable = [stream for stream in streams if stream.codec_context is not None]
    if not decodable:
        raise AudioError("unsupported_audio", "The audio track's codec is not supported.")
    chosen = max(decodable, key=lambda stream: bool(stream.disposition & stream.disposition.default))
    if container.format.name.startswith("mov"):  # its index lets the picture go unread
        for stream in container.streams:
            stream.discard = Discard.default if stream is chosen else Discard.all
    return chosen


def _silence(frames: int, channels: int, rate: int) -> Iterator[Raw]:
    step = block_frames(rate, channels)
    for left in range(frames, 0, -step):
        yield np.zeros((channels, min(left, step)), np.float32), rate


def _samples(frame: av.AudioFrame) -> NDArray[Any]:
    dtype = SAMPLE_TYPES[frame.format.name.removesuffix("p")]
    planes: Sequence[Any] = frame.planes  # buffers, though PyAV's types do not say so
    if len(planes) > 1:
        return np.array([np.frombuffer(plane, dtype, frame.samples) for plane in planes])
    packed = np.frombuffer(planes[0], dtype, frame.samples * frame.layout.nb_channels)
    return packed.reshape(frame.samples, -1).T.copy()  # a view would keep the codec's larger buffer alive


def _gather(parts: Iterator[Raw]) -> Iterator[Block]:
    """Join frames into long blocks. Files that were joined end to end may change rate or channels."""
    for (rate, channels, _), run in groupby(parts, lambda part: (part[1], len(part[0]), part[0].dtype)):
        held, left = [], block_frames(rate, channels)
        for samples, _ in run:
            held.append(samples)
            left -= samples.shape[1]
            if left <= 0:
                yield Block(to_float(np.concatenate(held, axis=1)), rate)
                held, left = [], block_frames(rate, channels)
        if held:
            yield Block(to_float(np.concatenate(held, axis=1)), rate)
