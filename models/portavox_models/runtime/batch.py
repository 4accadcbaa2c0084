"""A batch before and after the device: padding and uploading, then word building. Safe on any thread."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from portavox_models.accelerator import shapes, transfer
from portavox_models.accelerator.placement import Placement
from portavox_models.decoding.bias import stacked
from portavox_models.decoding.boosting import MOST_ARCS, boost_for
from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.decoding.words import transcript_of
from portavox_models.keywords.keyword_list import KeywordList
from portavox_models.keywords.spotting import spotted
from portavox_models.nn.model import Model
from portavox_models.results import SAMPLE_RATE, Candidate, Embeddings, Frames, Transcript, Waveform
from portavox_models.scoring import scorer as scoring
from portavox_models.tasks import (
    Embed,
    EmbedResult,
    Score,
    ScoreResult,
    Task,
    Transcribe,
    TranscribeResult,
)

SILENCE = 1e-4  # peak to peak: three steps of 16-bit audio, which normalisation would blow up into noise
MOST_ELEMENTS = 2**31 - 1  # in one tensor: many GPU kernels index in 32 bits
NO_WORDS = Transcript("", ())


class Clip(NamedTuple):
    job: Task[Any]
    frames: int
    searched: bool
    texts: list[scoring.Text]
    brought: Frames | None = None
    rated: bool = False

    @property
    def has_row(self) -> bool:
        """Silence, and clips too short for one frame, take no row of the batch."""
        return self.frames > 0 and (self.searched or bool(self.texts))

    @property
    def keywords(self) -> KeywordList | None:
        keywords = self.job.keywords if isinstance(self.job, Transcribe) else None
        return keywords if keywords and keywords.forms and self.searched else None


class Part(NamedTuple):
    """Clips that pass through the encoder together."""

    clips: list[Clip]
    rows: list[Clip]
    # The audio [rows, samples]; each row's samples, and its frames to search. With keywords, also the row
    # that each row of the search reads, and their tables.
    upload: transfer.Upload | None
    bias: transfer.Upload | None = None
    takes_turns: bool = False  # so it is encoded a layer at a time


class Output(NamedTuple):
    """What the device found for a part, all of it on the host."""

    clips: list[Clip]
    hypotheses: Callable[[], list[Hypothesis]]  # if any clip was searched: one for each row, then each scout
    candidates: list[tuple[Candidate, ...]]  # for each clip
    frames: dict[int, Frames]  # by the clip's place, where they are kept
    prints: Callable[[], list[tuple[Embeddings, ...]]]  # for each clip
    entropies: dict[int, tuple[float, ...]]  # by the clip's place, where they were asked for


Batch = list[Part]
Outputs = list[Output]


def prepare(model: Model, placement: Placement, jobs: Sequence[Task[Any]]) -> Batch:
    return list(_parts(model, placement, [_clip(model, job) for job in jobs]))


def halves(model: Model, placement: Placement, clips: list[Clip]) -> Iterator[Part]:
    middle = len(clips) // 2
    yield from _parts(model, placement, clips[:middle])
    yield from _parts(model, placement, clips[middle:])


def finish(model: Model, outputs: Outputs) -> list[Any]:
    results: list[Any] = []
    for clips, hypotheses, scored, frames, prints, entropies in outputs:
        found, voices = hypotheses(), prints()
        by_row, scouts = iter(found), [clip.keywords for clip in clips if clip.keywords]
        by_scout = iter(found[len(found) - len(scouts) :])
        for place, (clip, candidates) in enumerate(zip(clips, scored, strict=True)):
            seconds = len(clip.job.waveform) / SAMPLE_RATE
            heard = next(by_row, None) if clip.has_row else None
            spellings = None
            if heard and clip.keywords:
                heard, spellings = spotted(model, clip.keywords, heard, next(by_scout))
            transcript = (
                transcript_of(model, heard, seconds, spellings) if heard and clip.searched else NO_WORDS
            )
            if isinstance(clip.job, Score):
                results.append(ScoreResult(candidates))
            elif isinstance(clip.job, Embed):
                results.append(EmbedResult(voices[place]))
            else:
                results.append(TranscribeResult(transcript, frames.get(place), entropies.get(place, ())))
    return results


def padded_shape(placement: Placement, samples: Sequence[int]) -> tuple[int, int]:
    return shapes.padded_shape(samples) if placement.fixed_shapes else (len(samples), max(samples))


def _clip(model: Model, job: Task[Any]) -> Clip:
    if not isinstance(job, Transcribe | Score):
        return Clip(job, 0, False, [])
    frames = model.encoder.frames(len(job.waveform)) if job.frames is None else len(job.frames)
    needs_words = isinstance(job, Transcribe) or (job.style == "ignore" and job.transcript is None)
    searched = frames > 0 and needs_words and _has_sound(job.waveform)
    if isinstance(job, Transcribe):
        return Clip(job, frames, searched, [], job.frames, job.with_entropies)
    return Clip(job, frames, searched, scoring.spell(model, job.texts, job.style), job.frames)


def _has_sound(waveform: Waveform) -> bool:
    """A few samples nearly always show it, which spares two passes over all of them."""
    few = waveform[:: 1 + len(waveform) // 64]
    return any(np.ptp(samples) > SILENCE for samples in (few, waveform))


def _parts(model: Model, placement: Placement, clips: list[Clip]) -> Iterator[Part]:
    if not (rows := [clip for clip in clips if clip.has_row]):
        yield Part(clips, rows, None)
        return
    shape = count, length = padded_shape(placement, [len(clip.job.waveform) for clip in rows])
    lists = {clip.keywords for clip in rows if clip.keywords}
    searched = model.encoder.frames(length) * (2 if lists else 1)
    widest = max(model.encoder.max_elements(length), searched * model.head.width)
    too_wide = placement.fixed_shapes and count > 1 and count * widest > MOST_ELEMENTS
    if too_wide or (len(lists) > 1 and sum(len(keywords.trie.arcs) for keywords in lists) >= MOST_ARCS):
        yield from halves(model, placement, clips)
    else:
        bias = _upload_bias(model, placement.device, rows, count)
        yield Part(clips, rows, _upload(placement, rows, shape), bias)


def _upload_bias(model: Model, device: torch.device, rows: list[Clip], count: int) -> transfer.Upload | None:
    bias = stacked(
        model,
        [clip.job.bias if isinstance(clip.job, Transcribe) else None for clip in rows]
        + [None] * (count - len(rows)),
    )
    return None if bias is None else transfer.Upload([transfer.staged(bias, device)], device)


def _scouting(placement: Placement, rows: list[Clip], count: int) -> list[torch.Tensor]:
    """Each clip with keywords gets a second row of the search, its scout. Those come last."""
    scouts = {row: clip.keywords.trie for row, clip in enumerate(rows) if clip.keywords}
    spare = count - len(scouts) if placement.fixed_shapes else 0
    boost = boost_for([*[None] * (count + spare), *scouts.values()])
    return [torch.tensor([*range(count), *[0] * spare, *scouts]), *boost] if boost else []


def _upload(placement: Placement, rows: list[Clip], shape: tuple[int, int]) -> transfer.Upload:
    """Spare rows hold silence."""
    device, spare = placement.device, shape[0] - len(rows)
    lengths = [(len(clip.job.waveform), clip.frames * clip.searched) for clip in rows]
    small = [
        torch.tensor(lengths + [(shape[1], 0)] * spare).T.contiguous(),
        *_scouting(placement, rows, shape[0]),
    ]

    audio = transfer.staging(shape, torch.float32, device)
    padded = audio.numpy()
    for row, (job, *_) in zip(padded, rows, strict=False):
        row[: len(job.waveform)] = job.waveform
        row[len(job.waveform) :] = 0
    padded[len(rows) :] = 0
    return transfer.Upload([audio, *(transfer.staged(tensor, device) for tensor in small)], device)
