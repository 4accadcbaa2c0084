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

from portavox.audio import truncation
from portavox.audio.limits import AudioError, Limits
from portavox.audio.source import Block, Samples, Source, block_frames, to_float

# Only containers that hold their own audio: a playlist or script would name other files and URLs.
CONTAINERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,mxf,nistsphere,ogg,"
    "w64,wav,wv"
)
SHORTEST_GAP = 0.5  # seconds; smaller jumps in the timestamps are jitter, or a recorder starting up
MAX_BAD_PACKETS = 10_000  # in a row: minutes of audio
SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}


def read_blocks(source: Source, limits: Limits) -> Generator[Block]:
    container = _open(source)
    if (container.duration or 0) / av.time_base > limits.max_seconds:
        with container:
            _measure(container, limits)
        container = _open(source)
    with container:
        track = _sound_track(container)
        yield from _gather(_timeline(container, _frames(container, track, source), limits))


def _measure(container: InputContainer, limits: Limits) -> None:
    """Refuse a long file before hours of it are transcribed. Its header may be wrong, so count packets."""
    track = _sound_track(container)
    tick, seconds = float(track.time_base or 0), -1.0  # a near thing is left for decoding to settle
    with suppress(av.FFmpegError, IndexError):
        for packet in container.demux(track):
            seconds += (packet.duration or 0) * tick
            limits.check_length(seconds)


@cache
def _options() -> dict[str, str]:
    # Opening a file decodes a little of every stream. No picture, of whatever size, is to be among them.
    decoders = []
    for name in av.codecs_available:
        with suppress(ValueError):  # an encoder only
            if av.Codec(name, "r").type == "audio":
                decoders.append(name)
    return {
        "format_whitelist": CONTAINERS,
        "protocol_whitelist": "none",
        "codec_whitelist": ",".join(decoders),
    }


def _open(source: Source) -> InputContainer:
    source.seek(0)
    try:
        container = av.open(source, "r", container_options=_options(), metadata_errors="ignore")
    except av.FFmpegError:
        if truncation.ends_early(source):
            raise AudioError(
                "corrupt_audio",
                "The file is cut short, and the header or index needed to decode it is missing.",
            ) from None
        raise AudioError(
            "unsupported_audio",
            "The file is not audio in a supported format (such as WAV, FLAC, MP3, Ogg, M4A, MP4 or WebM), "
            "or its header is damaged.",
        ) from None
    return container


def _sound_track(container: InputContainer) -> av.AudioStream:
    tracks = container.streams.audio
    if not tracks:
        raise AudioError("no_audio_track", "The file has no audio track.")
    decodable = [track for track in tracks if track.codec_context is not None]
    if not decodable:
        raise AudioError("unsupported_audio", "The audio track's codec is not supported.")
    track = max(decodable, key=lambda track: bool(track.disposition & track.disposition.default))
    track.codec_context.thread_count = 1  # requests are decoded side by side already
    if track.codec_context.name == "flac":
        track.codec_context.options = {"err_detect": "crccheck+explode"}  # or damage decodes as loud noise
    for stream in container.streams:
        if stream is not track:
            stream.discard = Discard.all
    return track


def _frames(container: InputContainer, track: av.AudioStream, source: Source) -> Iterator[av.AudioFrame]:
    """Every frame that decodes. What does not is noted among the source's flaws."""
    name = container.format.name
    seconds = reached = 0.0
    failures, last = 0, None
    try:
        for packet in container.demux(track):
            try:
                frames = packet.decode()
            except av.FFmpegError:
                failures += 1
                if failures > MAX_BAD_PACKETS:
                    break
                continue
            if packet.size:
                if failures:
                    source.flaws.add("damaged")
                failures, last = 0, packet
            for frame in frames:
                if frame.samples and frame.sample_rate:
                    seconds += frame.samples / frame.sample_rate
                    reached = max(seconds, (frame.time or 0) + frame.samples / frame.sample_rate)
                    yield frame
    except (av.FFmpegError, IndexError):  # PyAV's IndexError: a stream appeared that the header did not list
        failures += 1

    # MP3 and AAC have no header, so FFmpeg may have taken anything for them.
    if not seconds and (failures or source.flaws or name in ("mp3", "aac")):
        raise AudioError("corrupt_audio", "The audio is corrupt: none of it can be decoded.")
    promised = _promised_seconds(container, track, source)
    half_a_frame = name == "mp3" and last is not None and truncation.mp3_frame_ends_early(bytes(last))
    if failures or half_a_frame or reached < promised:
        source.flaws.add("truncated")
    elif seconds < promised:
        source.flaws.add("damaged")


def _promised_seconds(container: InputContainer, track: av.AudioStream, source: Source) -> float:
    """The least length that the header allows, or 0. FFmpeg guesses most others from the bit rate."""
    stated = float((track.duration or 0) * (track.time_base or 0))
    if container.format.name == "flac":
        return stated - 0.001
    if container.format.name == "mp3" and truncation.mp3_states_length(source):
        return stated - 0.3  # it may count the encoder's padding
    return 0.0


def _timeline(container: InputContainer, frames: Iterator[av.AudioFrame], limits: Limits) -> Iterator[Block]:
    """Frames as blocks, with silence wherever the track pauses, so that subtitles stay with the picture."""
    # Other containers have no timestamps of their own, or ones that may jump.
    timed = container.format.name.startswith(("mov", "matroska", "ogg", "flac", "flv"))
    clock = (container.start_time or 0) / av.time_base
    for frame in frames:
        rate, channels = frame.sample_rate, frame.layout.nb_channels
        limits.check_format(rate, channels)
        if timed and frame.time is not None and (gap := frame.time - clock) > SHORTEST_GAP:
            limits.check_length(gap)
            for left in range(round(gap * rate), 0, -rate):
                yield Block(np.zeros((channels, min(left, rate)), np.float32), rate)
            clock += gap
        clock += frame.samples / rate
        yield Block(_samples(frame), rate)


def _samples(frame: av.AudioFrame) -> Samples:
    dtype = SAMPLE_TYPES[frame.format.name.removesuffix("p")]
    planes: Sequence[Any] = frame.planes  # buffers, though PyAV's types do not say so
    if frame.format.is_planar:
        return to_float(np.array([np.frombuffer(plane, dtype, frame.samples) for plane in planes]))
    packed = np.frombuffer(planes[0], dtype, frame.samples * frame.layout.nb_channels)
    return to_float(packed.reshape(frame.samples, -1).T)


def _gather(blocks: Iterator[Block]) -> Iterator[Block]:
    """Join frames into long blocks. Files that were joined end to end may change rate or channels."""
    for (rate, channels), run in groupby(blocks, lambda block: (block.rate, len(block.samples))):
        held: list[Samples] = []
        frames = 0
        for block in run:
            held.append(block.samples)
            frames += block.samples.shape[1]
            if frames >= block_frames(rate, channels):
                yield Block(np.concatenate(held, axis=1), rate)
                held, frames = [], 0
        if held:
            yield Block(np.concatenate(held, axis=1), rate)
