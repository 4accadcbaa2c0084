"""Runs of speech laid end to end, as CAM++ takes them. Safe on any thread."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from portavox_models.accelerator.shapes import bucket
from portavox_models.nn.campplus import FRAME_SAMPLES, GAP_FRAMES, HOP_SAMPLES, SEGMENT_FRAMES, WINDOW_SAMPLES
from portavox_models.results import SAMPLE_RATE, Embeddings, Waveform

FRAMES_A_SECOND = SAMPLE_RATE // FRAME_SAMPLES
SHORTEST_RUN, SHORTEST_PART = 15, 4  # frames; less has no spread to measure
# A CPU is fastest while a row fits in its cache. An accelerator must outlast the launches of 700 kernels.
CPU_ROW, DEVICE_ROW = 512, 8192
SHORTEST_CPU_ROW, SHORTEST_DEVICE_ROW = 128, 1024


class Run(NamedTuple):
    audio: Waveform
    frames: int
    spans: list[tuple[int, int]]  # the whole, then each part

    @classmethod
    def of(cls, waveform: Waveform, bounds: Sequence[float]) -> "Run":
        """From the first of `bounds` to the last. One that is too short is repeated."""
        start, end = (max(0, round(time * SAMPLE_RATE)) for time in (bounds[0], bounds[-1]))
        frames = max(SHORTEST_RUN, (end - start) // FRAME_SAMPLES)
        edges = [round((time - bounds[0]) * FRAMES_A_SECOND) for time in bounds]
        parts = [(min(first, frames - SHORTEST_PART), last) for first, last in pairwise(edges)]
        parts = [(first, min(max(last, first + SHORTEST_PART), frames)) for first, last in parts]
        return cls(waveform[start : end + WINDOW_SAMPLES - HOP_SAMPLES], frames, [(0, frames), *parts])


class Row(NamedTuple):
    """The arguments of `CamPlusPlus.forward`."""

    audio: Tensor
    segments: Tensor
    spans: Tensor


def fill(runs: Sequence[Run], most_frames: int) -> Iterator[list[Run]]:
    """The runs of each row, in order."""
    row: list[Run] = []
    frames = 0
    for run in runs:
        if row and frames + run.frames + GAP_FRAMES > most_frames:
            yield row
            row, frames = [], 0
        row.append(run)
        frames += run.frames + GAP_FRAMES
    if row:
        yield row


def lay_out(runs: Sequence[Run], fixed_shapes: bool) -> Row:
    """Rows have few lengths on a CPU too: oneDNN's code for each new one would fragment the heap."""
    starts = np.cumsum([0, *(run.frames + GAP_FRAMES for run in runs)]).tolist()
    frames = starts.pop()
    shortest = SHORTEST_DEVICE_ROW if fixed_shapes else SHORTEST_CPU_ROW
    audio = np.zeros(FRAME_SAMPLES * max(bucket(frames), shortest), "f")
    segments, spans = [], []
    for start, run in zip(starts, runs, strict=True):
        end, samples = start + run.frames, run.frames * FRAME_SAMPLES + WINDOW_SAMPLES - HOP_SAMPLES
        audio[start * FRAME_SAMPLES :][:samples] = np.resize(run.audio, samples)
        segments += [
            (first, min(first + SEGMENT_FRAMES, end), start, end)
            for first in range(start, end, SEGMENT_FRAMES)
        ]
        spans += [(start + first, start + last) for first, last in run.spans]
    if fixed_shapes:
        segments += [(0, 0, 0, 0)] * (bucket(len(segments)) - len(segments))
        spans += [(0, 0)] * (bucket(len(spans)) - len(spans))
    return Row(torch.from_numpy(audio), torch.tensor(segments), torch.tensor(spans))


def split(runs: Sequence[Run], prints: Embeddings) -> list[Embeddings]:
    """Each run's share of its row's prints."""
    return np.split(prints, np.cumsum([len(run.spans) for run in runs]))[:-1]
