"""Decodes compressed audio, and the audio track of a video, with the FFmpeg libraries that PyAV ships."""

import re
from bisect import bisect_right, insort
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, groupby, islice, pairwise
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard
from numpy.typing import NDArray

from portavox.audio.containers.frames import mp3_frame_bytes, mp3_stated_frames
from portavox.audio.containers.signatures import has_data_from
from portavox.audio.containers.survey import Layout
from portavox.audio.decoders.flac_packets import FlacPackets, Packet, packet_position
from portavox.audio.decoders.timeline import MIN_LOSS_SECONDS, DecodedFrame, Timeline
from portavox.audio.limits import AudioError, AudioLimits, check_track
from portavox.audio.source import Block, Source, block_frames, to_float
from portavox.audio.warnings import TRUNCATED, UNREAD_DATA, damaged, other_tracks

# Only containers that hold their own audio: a playlist or script would name other files and URLs.
ALLOWED_CONTAINERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,mxf,nistsphere,ogg,"
    "w64,wav,wv"
)
HEADERLESS_FORMATS = ("mp3", "aac")  # FFmpeg may mistake arbitrary bytes for one of these
MAX_READ_ERRORS = 100  # give up after this many demuxer errors that get no further in the file
MAX_BAD_PACKETS = 10_000  # give up after this many in a row fail to decode, which is minutes of audio
MAX_PACKET_BYTES = 64 << 20  # FFmpeg keeps all that it reads while it looks for the end of a packet
MAX_PADDING_BYTES = 1 << 20  # a longer undecodable packet in an MP3 or AAC file is damage
MAX_AMR_PAUSE_BYTES = 6  # a phone sends packets no longer than this while nobody speaks
# These containers have indexes and padding after their last packet, so only `survey` can tell where they end.
FORMATS_WITH_TRAILERS = ("asf", "mov", "mpeg", "mxf")
TAG_START = re.compile(rb"APETAGEX|ID3[\2-\4]\0")
PROBE_BYTES = 1 << 15  # read to tell audio from other data
MAX_RANDOM_CHI_SQUARE = 370  # for uniformly random bytes its mean is 255, and its standard deviation 23
SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}

RawSamples = tuple[NDArray[Any], int]  # [channels, frames] in the codec's sample type, and the sample rate


def read_blocks(source: Source, layout: Layout, limits: AudioLimits, track: int | None) -> Generator[Block]:
    """Yield the samples of one audio track. If the header states too long a duration, verify that first."""
    container = _open(source, layout)
    if (container.duration or 0) / av.time_base > limits.max_seconds:
        with container:
            _Track(container, source, layout, track).check_length(limits)
        container = _open(source, layout)
    with container:
        yield from _join_into_blocks(_Track(container, source, layout, track).decode(limits))


def _open(source: Source, layout: Layout) -> InputContainer:
    """Open the container, or raise an `AudioError` that says why that failed."""
    options = dict(_container_options())
    if layout.overruns and not _is_random(source.read_at(layout.end, PROBE_BYTES)):
        options["ignore_length"] = "1"  # more audio follows the length that the header states
    source.seek(0)
    if source.read_at(4, 4) != b"ftyp":  # opening an MP4 may read all of it, to collect its index
        source.max_run_bytes = MAX_PACKET_BYTES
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
    """Return whether all byte values are about equally frequent, as in a JPEG but not in ADPCM or GSM."""
    counts = np.bincount(np.frombuffer(data, np.uint8), minlength=256)
    return bool(256 * counts.var() <= MAX_RANDOM_CHI_SQUARE * counts.mean())


@cache
def _container_options() -> dict[str, str]:
    """Return the options that restrict FFmpeg to audio codecs and to self-contained files.

    Opening a file decodes a little of every stream, and a video frame could be of any size.
    """
    codecs = []
    for name in av.codecs_available:
        with suppress(ValueError):  # this codec has no decoder
            if av.Codec(name, "r").type == "audio":
                codecs.append(name)
    return {
        "format_whitelist": ALLOWED_CONTAINERS,
        "protocol_whitelist": "none",
        "codec_whitelist": ",".join(codecs),
    }


class _Track:
    """Decodes one audio track of a container, and adds a warning to the source for each loss."""

    def __init__(self, container: InputContainer, source: Source, layout: Layout, track: int | None) -> None:
        self._container = container
        self._source = source
        self._format = container.format.name
        self._stream = _choose_stream(container, track)
        tracks = container.streams.audio
        if track is None and len(tracks) > 1:
            source.warn(other_tracks(tracks.index(self._stream), len(tracks)))
        self._tick_seconds = float(self._stream.time_base or 0)  # the unit of its timestamps
        self._codec = self._stream.codec_context
        self._codec.thread_count = 1  # requests are already decoded in parallel
        if self._codec.name == "flac":
            # Reject frames with a wrong checksum, which would decode as loud noise.
            self._codec.options = {"err_detect": "crccheck+explode"}
        self._holes = list(layout.holes)
        self._holes_passed = 0  # how many of them lie before the last decoded packet
        self._ends_in_error = False  # no good packet has followed the latest error
        self._layout = layout
        self._last_decoded: Packet | None = None
        self._last_other: Packet | None = None  # the last packet of the video or of another audio track

    def check_length(self, limits: AudioLimits) -> None:
        """Refuse a file that is too long, before hours of it are transcribed.

        The packets are counted, because the header may be wrong.
        """
        seconds = -1.0  # allow a second of error here; decoding enforces the exact limit
        for packet in self._packets():
            seconds += (packet.duration or 0) * self._tick_seconds
            limits.check_length(seconds)

    def decode(self, limits: AudioLimits) -> Iterator[RawSamples]:
        """Yield the track's samples, with silence in place of any that are missing."""
        packets = self._packets()
        first = list(islice(packets, 1))
        lost_its_start = self._holes and first and self._holes[0] <= (first[0].pos or 0)
        origin = 0 if lost_its_start else (self._container.start_time or 0) / av.time_base
        packets = chain(first, packets)
        if self._format == "ogg" and self._holes:
            packets = self._retime_pages(packets)
        elif self._format == "flac":
            flac = FlacPackets(self._source, self._stream, self._layout.search_from or 0)
            if first_frame := flac.first_frame():
                origin = flac.origin(first_frame)
                packets = flac.verify(packets, first_frame)
        timeline = Timeline(self._source, self._format, origin)
        for gap, frame in timeline.with_gaps(self._frames(packets)):
            rate, channels = frame.sample_rate, frame.layout.nb_channels
            limits.check_format(rate, channels)
            if gap > 0:
                limits.check_length(gap)
                yield from _silence(round(gap * rate), channels, rate)
            yield frame_samples(frame), rate
        self._check_end(timeline.now)

    def _packets(self) -> Iterator[Packet]:
        """Yield the track's packets, and continue after demuxing errors.

        FFmpeg raises at bytes that it cannot parse, but reads on after them if it is called again.
        """
        furthest = attempts = 0
        while attempts < MAX_READ_ERRORS:
            try:
                for packet in self._container.demux():
                    self._source.run_bytes = 0
                    if self._ends_in_error and packet.size:  # the error was a hole, and not the end
                        self._ends_in_error = False
                        insort(self._holes, packet.pos or furthest)
                    if packet.stream is self._stream:
                        yield packet
                    elif packet.size and packet.stream.type in ("audio", "video"):
                        self._last_other = packet
                return
            except av.FFmpegError:
                self._ends_in_error = True
                attempts = 0 if self._source.tell() > furthest else attempts + 1
                furthest = max(furthest, self._source.tell())
            except IndexError:  # PyAV raises it at the end if it met a stream that the header did not list
                return

    def _retime_pages(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        """Correct the timestamps of each Ogg page that follows a hole, by counting back from the next page.

        FFmpeg starts a page at the time when the previous page ended, which hides the gap.
        """
        pages = (list(page) for _, page in groupby(packets, lambda packet: packet.pos))
        for page, following in pairwise(chain(pages, [[]])):
            due = following[0].pts if following and following[0].size else self._stream.duration
            late = (due or 0) - (page[-1].pts or 0) - (page[-1].duration or 0)
            for packet in page:
                if packet.pts is not None and late * self._tick_seconds > MIN_LOSS_SECONDS:
                    packet.pts += late
                yield packet

    def _frames(self, packets: Iterator[Packet]) -> Iterator[DecodedFrame]:
        """Decode the packets, and yield each frame with any signs of damage before it."""
        holes_lose_audio = self._format != "mpegts"  # a hole in an MPEG-TS may have held only video
        failures = 0
        lost_seconds = 0.0
        after_damage = is_suspect = False
        last_mp3_frame = b""
        for packet in packets:
            try:
                frames = self._codec.decode(packet)
            except av.FFmpegError:
                lost_seconds += (packet.duration or 0) * self._tick_seconds
                if self._is_audio(packet):
                    failures += 1
                if failures > MAX_BAD_PACKETS:
                    break
                continue
            if packet.size:
                passed = max(self._holes_passed, bisect_right(self._holes, packet.pos or 0))
                follows_hole = passed > self._holes_passed
                if failures or (follows_hole and holes_lose_audio):
                    after_damage = True
                if packet.is_corrupt or follows_hole:
                    is_suspect = True
                failures = 0
                self._holes_passed = passed
                self._last_decoded = packet
                if self._format == "mp3":
                    last_mp3_frame = bytes(packet)
            for frame in frames:
                if frame.samples and frame.sample_rate:
                    # A FLAC cannot pause, so any jump in its timestamps means that frames were lost.
                    yield DecodedFrame(
                        frame, lost_seconds, after_damage, is_suspect or self._format == "flac"
                    )
                    lost_seconds = 0
                    after_damage = is_suspect = False
        # FFmpeg decodes an incomplete last MP3 frame without an error, so check its length.
        if failures or len(last_mp3_frame) < mp3_frame_bytes(last_mp3_frame):
            self._ends_in_error = True

    def _is_audio(self, packet: Packet) -> bool:
        """Return whether a packet that failed to decode was audio, and not a tag, padding or a pause."""
        if self._format in HEADERLESS_FORMATS:  # each of their frames starts with 0xFF
            return packet.size > MAX_PADDING_BYTES or bytes(packet).startswith(b"\xff")
        if self._codec.name.startswith("amr"):
            return packet.size > MAX_AMR_PAUSE_BYTES
        return packet.size > 1  # a WAV may end in one byte of padding

    def _check_end(self, seconds: float) -> None:
        """Warn if the track, which gave `seconds` of audio, ends early, in a hole or before unread data."""
        is_damaged = self._holes or damaged() in self._source.warnings
        if not seconds and (self._ends_in_error or is_damaged or self._format in HEADERLESS_FORMATS):
            raise AudioError("corrupt_audio", "The audio is corrupt: none of it can be decoded.")
        is_short = seconds < self._min_stated_seconds() and not self._holes
        has_unread_data = not is_short and self._has_unread_data()
        if has_unread_data:
            self._source.warn(UNREAD_DATA)
        if is_short or (self._ends_in_error and not has_unread_data):
            self._source.warn(TRUNCATED)
        elif self._holes_passed < len(self._holes):
            stated = (self._container.duration or 0) / av.time_base
            self._source.warn(damaged(seconds, max(seconds, stated)))

    def _has_unread_data(self) -> bool:
        """Return whether data follows both the container's end and the last usable packet."""
        end = self._layout.end
        if not end and self._format.startswith(FORMATS_WITH_TRAILERS):
            return False
        if end in self._holes:  # the data is reported as damage instead
            return False
        for packet in (self._last_decoded, self._last_other):
            if packet is None:
                continue
            start = packet_position(packet)
            if start is not None and start >= self._layout.end:
                end = max(end, self._end_of(packet, start))
        return bool(end) and has_data_from(self._source, end)

    def _end_of(self, packet: Packet, start: int) -> int:
        """Return the position at which a packet ends.

        The last packet of a FLAC includes all trailing bytes, so its end is estimated from the STREAMINFO.
        """
        if self._format != "flac":
            return start + packet.size
        max_frame_bytes = int.from_bytes((self._codec.extradata or b"")[7:10])
        uncompressed_bytes = 4 * (packet.duration or 0) * self._codec.channels
        frames = 1 if self._stream.duration else 2  # with no stated length, a cut frame may follow
        end = min(start + frames * (max_frame_bytes or uncompressed_bytes or packet.size), self._source.size)
        return self._source.window(0, end).find(TAG_START, start) or end

    def _min_stated_seconds(self) -> float:
        """Return the shortest duration that agrees with the header, or 0 if there is no reliable one.

        For most other formats, FFmpeg's duration is a guess from the bit rate.
        """
        if self._format == "flac":
            return (self._stream.duration or 0) * self._tick_seconds - 0.001
        if self._format == "mp3" and (rate := self._codec.sample_rate):
            frames = mp3_stated_frames(self._source) - 6  # allow for encoder padding, which is dropped
            return frames * (1152 if rate >= 32_000 else 576) / rate
        return 0.0


def _choose_stream(container: InputContainer, track: int | None) -> av.AudioStream:
    """Return the requested audio track, or else the default one among those that can be decoded."""
    if not (streams := container.streams.audio):
        raise AudioError("no_audio_track", "The file has no audio track.")
    if track is not None:
        check_track(track, len(streams))
        streams = streams[track : track + 1]
    decodable = [stream for stream in streams if stream.codec_context is not None]
    if not decodable:
        raise AudioError("unsupported_audio", "The audio track's codec is not supported.")
    chosen = max(decodable, key=lambda stream: bool(stream.disposition & stream.disposition.default))
    if container.format.name.startswith("mov"):  # an MP4's index lets FFmpeg skip the other streams
        for stream in container.streams:
            stream.discard = Discard.default if stream is chosen else Discard.all
    return chosen


def _silence(frames: int, channels: int, rate: int) -> Iterator[RawSamples]:
    """Yield `frames` of silence, a block at a time."""
    step = block_frames(rate, channels)
    for remaining in range(frames, 0, -step):
        yield np.zeros((channels, min(remaining, step)), np.float32), rate


def frame_samples(frame: av.AudioFrame) -> NDArray[Any]:
    """Return a copy of the frame's samples as [channels, frames]."""
    dtype = SAMPLE_TYPES[frame.format.name.removesuffix("p")]
    planes: Sequence[Any] = frame.planes  # buffers, though PyAV's types do not say so
    if len(planes) > 1:
        return np.array([np.frombuffer(plane, dtype, frame.samples) for plane in planes])
    packed = np.frombuffer(planes[0], dtype, frame.samples * frame.layout.nb_channels)
    return packed.reshape(frame.samples, -1).T.copy()  # a view would keep the codec's larger buffer alive


def _join_into_blocks(parts: Iterator[RawSamples]) -> Iterator[Block]:
    """Join short frames into long blocks. A change of sample rate, channels or type starts a new block."""
    for (rate, channels, _), run in groupby(parts, lambda part: (part[1], len(part[0]), part[0].dtype)):
        held = []
        remaining = block_frames(rate, channels)
        for samples, _ in run:
            held.append(samples)
            remaining -= samples.shape[1]
            if remaining <= 0:
                yield Block(to_float(np.concatenate(held, axis=1)), rate)
                held = []
                remaining = block_frames(rate, channels)
        if held:
            yield Block(to_float(np.concatenate(held, axis=1)), rate)
