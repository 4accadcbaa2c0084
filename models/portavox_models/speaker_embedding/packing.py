"""Packs segments of speech end to end into rows, each of which is one input for CAM++. Safe on any thread."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from portavox_models.accelerator.shapes import bucket
from portavox_models.nn.campplus import FRAME_SAMPLES, GAP_FRAMES, HOP_SAMPLES, SEGMENT_FRAMES, WINDOW_SAMPLES
from portavox_models.results import SAMPLE_RATE, Embeddings, Waveform

FRAMES_PER_SECOND = SAMPLE_RATE // FRAME_SAMPLES
OVERHANG_SAMPLES = WINDOW_SAMPLES - HOP_SAMPLES  # that the last analysis window reads past the last frame
# An embedding pools the mean and standard deviation over frames, which needs at least a few of them.
MIN_SEGMENT_FRAMES = 15
MIN_PART_FRAMES = 4
# A CPU is fastest while a row fits in its cache.
MIN_CPU_ROW_FRAMES = 128
MAX_CPU_ROW_FRAMES = 512
# An accelerator needs long rows, or launching the network's 700 kernels takes longer than running them.
MIN_ACCELERATOR_ROW_FRAMES = 1024
MAX_ACCELERATOR_ROW_FRAMES = 8192


class Segment(NamedTuple):
    """A stretch of speech, and the spans of its frames that each get an embedding."""

    audio: Waveform
    frames: int  # if `audio` is too short for these, it is repeated
    spans: list[tuple[int, int]]  # the whole segment, then each of its parts

    @classmethod
    def cut(cls, waveform: Waveform, times: Sequence[float]) -> "Segment":
        """Return the audio from the first of `times` to the last, with a part between each two."""
        start = max(0, round(times[0] * SAMPLE_RATE))
        end = max(0, round(times[-1] * SAMPLE_RATE))
        frames = max(MIN_SEGMENT_FRAMES, (end - start) // FRAME_SAMPLES)
        spans = [(0, frames)]
        for first, last in pairwise(round((time - times[0]) * FRAMES_PER_SECOND) for time in times):
            part_start = min(first, frames - MIN_PART_FRAMES)
            spans.append((part_start, min(max(last, part_start + MIN_PART_FRAMES), frames)))
        return cls(waveform[start : end + OVERHANG_SAMPLES], frames, spans)


class NetworkInput(NamedTuple):
    """The arguments of `CamPlusPlus.forward`."""

    audio: Tensor
    context_windows: Tensor  # [windows, 4]: the start and end frame of each, then those of its segment
    spans: Tensor  # [embeddings, 2]: the start and end frame of each


def group_into_rows(segments: Sequence[Segment], fixed_shapes: bool) -> Iterator[list[Segment]]:
    """Yield the segments of each row, in order."""
    max_frames = MAX_ACCELERATOR_ROW_FRAMES if fixed_shapes else MAX_CPU_ROW_FRAMES
    row: list[Segment] = []
    frames = 0
    for segment in segments:
        if row and frames + segment.frames + GAP_FRAMES > max_frames:
            yield row
            row = []
            frames = 0
        row.append(segment)
        frames += segment.frames + GAP_FRAMES
    if row:
        yield row


def network_input(row: Sequence[Segment], fixed_shapes: bool) -> NetworkInput:
    """Join a row's segments, with gaps between them.

    The audio is padded to a power of two even on a CPU, where oneDNN's code for each new length would
    fragment the heap.
    """
    *starts, frames = np.cumsum([0, *(segment.frames + GAP_FRAMES for segment in row)]).tolist()
    min_frames = MIN_ACCELERATOR_ROW_FRAMES if fixed_shapes else MIN_CPU_ROW_FRAMES
    audio = np.zeros(FRAME_SAMPLES * max(bucket(frames), min_frames), np.float32)
    windows, spans = [], []
    for start, segment in zip(starts, row, strict=True):
        end = start + segment.frames
        samples = segment.frames * FRAME_SAMPLES + OVERHANG_SAMPLES
        audio[start * FRAME_SAMPLES :][:samples] = np.resize(segment.audio, samples)
        for first in range(start, end, SEGMENT_FRAMES):
            windows.append((first, min(first + SEGMENT_FRAMES, end), start, end))
        spans += [(start + first, start + last) for first, last in segment.spans]
    if fixed_shapes:
        windows += [(0, 0, 0, 0)] * (bucket(len(windows)) - len(windows))
        spans += [(0, 0)] * (bucket(len(spans)) - len(spans))
    return NetworkInput(torch.from_numpy(audio), torch.tensor(windows), torch.tensor(spans))


def split_output(row: Sequence[Segment], output: Embeddings) -> list[Embeddings]:
    """Return each segment's share of the network's output for a row, without the padding at its end."""
    return np.split(output, np.cumsum([len(segment.spans) for segment in row]))[:-1]
