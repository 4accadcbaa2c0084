"""Compressed audio, and the sound track of a video, through the FFmpeg libraries that PyAV ships."""

import re
from bisect import bisect_right, insort
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, groupby, islice, pairwise
from typing import Any, TypeAlias

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard
from numpy.typing import NDArray

from portavox.audio import mp3
from portavox.audio.containers import Layout
from portavox.audio.limits import AudioError, AudioLimits, check_track
from portavox.audio.signatures import has_data_from
from portavox.audio.source import Block, Source, block_frames, to_float
from portavox.audio.timeline import SHORTEST_LOSS, Decoded, Timeline
from portavox.audio.warnings import TRUNCATED, UNREAD_DATA, damaged, other_tracks

# Only containers that hold their own audio: a playlist or script would name other files and URLs.
CONTAINERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,mxf,nistsphere,ogg,"
    "w64,wav,wv"
)
HEADERLESS = ("mp3", "aac")  # FFmpeg may take anything for these. Each of their frames starts with 0xFF.
MAX_READ_ERRORS = 100  # without getting any further in the file
MAX_BAD_PACKETS = 10_000  # in a row: minutes of audio
MAX_PACKET_BYTES = 64 << 20  # FFmpeg keeps all that it reads while it looks for the end of a packet
LONGEST_PADDING = 1 << 20  # bytes
AMR_PAUSE_BYTES = 6  # a phone sends packets no longer than this while nobody speaks
# Between and behind their packets these have indexes and stuffing, so only a survey can tell where they end.
NEED_SURVEY = ("asf", "mov", "mpeg", "mxf")
TAG_START = re.compile(rb"APETAGEX|ID3[\2-\4]\0")
PROBE_BYTES = 1 << 15
MAX_RANDOM_CHI_SQUARE = 370  # random bytes give 255, give or take 23
SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}

Packet: TypeAlias = "av.Packet[Any]"
Raw = tuple[NDArray[Any], int]  # [channels, frames] in the codec's own type, and the rate


def read_blocks(source: Source, layout: Layout, limits: AudioLimits, track: int | None) -> Generator[Block]:
    container = _open(source, layout)
    if (container.duration or 0) / av.time_base > limits.max_seconds:
        with container:
            _Track(container, source, layout, track).measure(limits)
        container = _open(source, layout)
    with container:
        yield from _gather(_Track(container, source, layout, track).decode(limits))


def _open(source: Source, layout: Layout) -> InputContainer:
    overruns = layout.overruns and not _is_random(source.read_at(layout.end, PROBE_BYTES))
    options = _options() | ({"ignore_length": "1"} if overruns else {})
    source.seek(0)
    if source.read_at(4, 4) != b"ftyp":  # an MP4's index may be spread over all of it
        source.longest_run = MAX_PACKET_BYTES
    if layout.stops_at_end:
        source.stop_at = layout.end
    try:
        return av.open(source, "r", container_options=options, metadata_errors="ignore")
    except av.FFmpegError:
        if layout.end > source.size:
            message = "The file is cut short, and the header or index needed to decode it is missing."
            raise AudioError("corrupt_audio", message) from None
        raise AudioError(
            "unsupported_audio",
            "The file is not audio in a supported format (such as WAV, FLAC, MP3, Ogg, M4A, MP4 or WebM), "
            "or its header is damaged.",
        ) from None


def _is_random(data: bytes) -> bool:
    """Return whether all byte values are about equally frequent. In ADPCM and GSM they are not."""
    counts = np.bincount(np.frombuffer(data, np.uint8), minlength=256)
    return bool(256 * counts.var() <= MAX_RANDOM_CHI_SQUARE * counts.mean())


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

    def __init__(self, container: InputContainer, source: Source, layout: Layout, track: int | None) -> None:
        self._container, self._source, self._format = container, source, container.format.name
        self._stream = _choose_stream(container, track)
        if track is None and len(tracks := container.streams.audio) > 1:
            source.warn(other_tracks(tracks.index(self._stream), len(tracks)))
        self._tick = float(self._stream.time_base or 0)  # seconds
        self._codec = self._stream.codec_context
        self._codec.thread_count = 1  # requests are decoded side by side already
        if self._codec.name == "flac":
            self._codec.options = {"err_detect": "crccheck+explode"}  # or damage decodes as loud noise
        self._holes, self._holes_passed = list(layout.holes), 0
        self._ends_badly = False
        self._layout = layout
        self._last_decoded: Packet | None = None
        self._last_other: Packet | None = None  # of the picture, or of another track

    def measure(self, limits: AudioLimits) -> None:
        """Refuse a long file before hours of it are transcribed. Its header may be wrong, so count."""
        seconds = -1.0  # a near thing is left for decoding to settle
        for packet in self._packets():
            seconds += (packet.duration or 0) * self._tick
            limits.check_length(seconds)

    def decode(self, limits: AudioLimits) -> Iterator[Raw]:
        """The sound, with silence wherever some is missing."""
        packets = self._packets()
        first = list(islice(packets, 1))
        lost_its_start = self._holes and first and self._holes[0] <= (first[0].pos or 0)
        origin = 0 if lost_its_start else (self._container.start_time or 0) / av.time_base
        timeline = Timeline(self._source, self._format, origin)
        packets = chain(first, packets)
        if self._format == "ogg" and self._holes:
            packets = self._retime_pages(packets)
        for gap, frame in timeline.place(self._frames(packets)):
            rate, channels = frame.sample_rate, frame.layout.nb_channels
            limits.check_format(rate, channels)
            if gap > 0:
                limits.check_length(gap)
                yield from _silence(round(gap * rate), channels, rate)
            yield _samples(frame), rate
        self._judge_end(timeline.now)

    def _packets(self) -> Iterator[Packet]:
        """FFmpeg gives up at bytes that it cannot parse, but reads on behind them if it is asked again."""
        furthest = attempts = 0
        while attempts < MAX_READ_ERRORS:
            try:
                for packet in self._container.demux():
                    self._source.run = 0
                    if self._ends_badly and packet.size:  # it was not the end after all
                        self._ends_badly = False
                        insort(self._holes, packet.pos or furthest)
                    if packet.stream is self._stream:
                        yield packet
                    elif packet.size and packet.stream.type in ("audio", "video"):
                        self._last_other = packet
                return
            except av.FFmpegError:
                self._ends_badly = True
                attempts = 0 if self._source.tell() > furthest else attempts + 1
                furthest = max(furthest, self._source.tell())
            except IndexError:  # PyAV's, at the very end, if a stream appeared that the header did not list
                return

    def _retime_pages(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        """FFmpeg times an Ogg page from the end of the one before, which is wrong after a hole."""
        pages = (list(page) for _, page in groupby(packets, lambda packet: packet.pos))
        for page, following in pairwise(chain(pages, [[]])):
            due = following[0].pts if following and following[0].size else self._stream.duration
            late = (due or 0) - (page[-1].pts or 0) - (page[-1].duration or 0)
            for packet in page:
                if packet.pts is not None and late * self._tick > SHORTEST_LOSS:
                    packet.pts += late
                yield packet

    def _frames(self, packets: Iterator[Packet]) -> Iterator[Decoded]:
        is_broadcast = self._format == "mpegts"  # whose holes may have taken only pictures
        failures, lost, after_damage, doubtful, last = 0, 0.0, False, False, b""
        for packet in packets:
            try:
                frames = self._codec.decode(packet)
            except av.FFmpegError:
                lost += (packet.duration or 0) * self._tick
                failures += self._should_decode(packet)
                if failures > MAX_BAD_PACKETS:
                    break
                continue
            if packet.size:
                passed = max(self._holes_passed, bisect_right(self._holes, packet.pos or 0))
                after_damage |= bool(failures) or (passed > self._holes_passed and not is_broadcast)
                doubtful |= packet.is_corrupt or passed > self._holes_passed
                failures, self._holes_passed, self._last_decoded = 0, passed, packet
                last = bytes(packet) if self._format == "mp3" else b""
            for frame in frames:
                if frame.samples and frame.sample_rate:
                    # FLAC has no pauses, and its parser drops what it cannot make out.
                    yield Decoded(frame, lost, after_damage, doubtful or self._format == "flac")
                    lost, after_damage, doubtful = 0, False, False
        half_a_frame = len(last) < mp3.frame_bytes(last)  # which FFmpeg decodes all the same
        self._ends_badly |= bool(failures or half_a_frame)

    def _should_decode(self, packet: Packet) -> bool:
        if self._format in HEADERLESS:  # not tags or padding
            return packet.size > LONGEST_PADDING or bytes(packet).startswith(b"\xff")
        is_amr = self._codec.name.startswith("amr")
        return packet.size > (AMR_PAUSE_BYTES if is_amr else 1)  # 1: a WAV's padding

    def _judge_end(self, seconds: float) -> None:
        is_damaged = self._holes or damaged() in self._source.warnings
        if not seconds and (self._ends_badly or is_damaged or self._format in HEADERLESS):
            raise AudioError("corrupt_audio", "The audio is corrupt: none of it can be decoded.")
        is_short = seconds < self._promised_seconds() and not self._holes
        has_unread_data = not is_short and self._has_unread_data()
        if has_unread_data:
            self._source.warn(UNREAD_DATA)
        if is_short or (self._ends_badly and not has_unread_data):
            self._source.warn(TRUNCATED)
        elif self._holes_passed < len(self._holes):
            stated = (self._container.duration or 0) / av.time_base
            self._source.warn(damaged(seconds, max(seconds, stated)))

    def _has_unread_data(self) -> bool:
        """Return whether data follows both the container's end and the last packet that was of use."""
        end = self._layout.end
        if not end and self._format.startswith(NEED_SURVEY):
            return False
        if end in self._holes:  # it is reported as damage
            return False
        for packet in (self._last_decoded, self._last_other):
            if packet is not None and packet.pos is not None and packet.pos >= self._layout.end:
                end = max(end, self._end_of(packet, packet.pos))
        return bool(end) and has_data_from(self._source, end)

    def _end_of(self, packet: Packet, start: int) -> int:
        """Return where a packet ends. A FLAC's last one takes in all that follows, so go by the header."""
        if self._format != "flac":
            return start + packet.size
        max_frame_bytes = int.from_bytes((self._codec.extradata or b"")[7:10])
        uncompressed_bytes = 4 * (packet.duration or 0) * self._codec.channels
        frames = 1 if self._stream.duration else 2  # with no stated length, a cut frame may follow
        end = min(start + frames * (max_frame_bytes or uncompressed_bytes or packet.size), self._source.size)
        return self._source.window(0, end).find(TAG_START, start) or end

    def _promised_seconds(self) -> float:
        """The least length that the header allows, or 0. FFmpeg guesses most others from the bit rate."""
        if self._format == "flac":
            return (self._stream.duration or 0) * self._tick - 0.001
        if self._format == "mp3" and (rate := self._codec.sample_rate):
            frames = mp3.stated_frames(self._source) - 6  # the encoder's padding is not played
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
