"""Checks the packets that FFmpeg reads from a FLAC file, and replaces them from the first hole on."""

from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any, TypeAlias

import av

from portavox.audio.containers import flac
from portavox.audio.source import Source

PROBE_FRAMES = 8  # read to check that a FLAC's frames are numbered as the standard says
MAX_LOST_START_SECONDS = 10  # a FLAC of unknown length that starts later was captured from a running stream

Packet: TypeAlias = "av.Packet[Any]"


def packet_position(packet: Packet) -> int | None:
    """Return where a packet starts in the file, whether FFmpeg or `FlacPackets` made it."""
    return packet.opaque if isinstance(packet.opaque, int) else packet.pos


class FlacPackets:
    """Supplies a packet for every frame of a FLAC. `audio_start` is where its metadata ends."""

    def __init__(self, source: Source, stream: av.AudioStream, audio_start: int) -> None:
        self._source = source
        self._stream = stream
        self._codec = stream.codec_context
        self._audio_start = audio_start

    def _frames(self, start: int) -> Iterator[flac.Frame]:
        return flac.find_frames(self._source, start, self._codec.sample_rate, self._codec.channels)

    def first_frame(self) -> flac.Frame | None:
        """Return a FLAC's first frame, or None if its frames' numbers cannot be relied on."""
        frames = list(islice(self._frames(self._audio_start), PROBE_FRAMES))
        is_numbered = any(later.header.follows(earlier.header) for earlier, later in pairwise(frames))
        return frames[0] if is_numbered else None

    def origin(self, first: flac.Frame) -> float:
        """Return the timestamp at which a FLAC starts: its first frame's, unless earlier frames were lost."""
        seconds = first.header.first_sample(first.header.samples) * float(self._stream.time_base or 0)
        follows_hole = first.start != self._audio_start
        if follows_hole and (self._stream.duration or seconds <= MAX_LOST_START_SECONDS):
            return 0.0
        return seconds

    def verify(self, packets: Iterator[Packet], first: flac.Frame) -> Iterator[Packet]:
        """Yield FFmpeg's packets while each is the next frame. From then on, find the frames without it.

        A packet is held back until the next one shows that it contains no further frames.
        """
        block_samples = first.header.samples
        next_sample = first.header.first_sample(block_samples)
        held = None
        held_start = next_start = first.start
        for packet in packets:
            if not packet.size or packet.pos != next_start:
                break
            header = flac.parse_header(bytes(packet))
            if not header or not packet.pts == header.first_sample(block_samples) == next_sample:
                break
            if held is not None:
                yield held
            held = packet
            held_start = next_start
            next_start += packet.size
            next_sample += header.samples
        if held is not None and next_sample == self._stream.duration:  # the recording is complete
            yield held
        else:
            yield from self._split(held_start, block_samples)

    def _split(self, start: int, block_samples: int) -> Iterator[Packet]:
        """Yield a packet for each frame from `start` on, with the time that its header states."""
        for frame in self._frames(start):
            packet = av.Packet(self._source.read_at(frame.start, frame.end - frame.start))
            packet.pts = frame.header.first_sample(block_samples)
            packet.duration = frame.header.samples
            if self._stream.time_base:
                packet.time_base = self._stream.time_base
            packet.opaque = frame.start  # for `packet_position`, because `pos` cannot be set
            self._source.seek(frame.end)  # `Recording.progress` follows the read position
            yield packet
