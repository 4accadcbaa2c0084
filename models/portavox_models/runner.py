"""One batch on the device: encode, search, score."""

import logging
import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from portavox_models import scoring, spelling
from portavox_models.accelerator import faults, memory, shapes
from portavox_models.accelerator.graphs import capture
from portavox_models.accelerator.placement import Placement
from portavox_models.accelerator.report import DeviceReport
from portavox_models.decoding.ctc import CtcSearch
from portavox_models.decoding.keywords import boost_for
from portavox_models.decoding.transducer import TransducerSearch
from portavox_models.decoding.words import transcript_of
from portavox_models.errors import DeviceLostError, OutOfMemoryError
from portavox_models.heads import CtcHead
from portavox_models.model import Model
from portavox_models.results import SAMPLE_RATE, Candidate, Job, Result, Transcript, Waveform

logger = logging.getLogger(__name__)

SILENCE = 1e-4  # peak to peak: three steps of 16-bit audio, which normalisation would blow up into noise
NO_WORDS = Transcript("", ())


class Encoded(NamedTuple):
    job: Job
    frames: Tensor  # [frames, dim], without padding


class Runner:
    def __init__(self, model: Model, placement: Placement, report: DeviceReport):
        self.model, self.placement, self.report = model, placement, report
        self.max_batch_seconds = math.inf  # of padded audio; running out of memory lowers it
        graphs = partial(capture, report=report) if placement.fixed_shapes else None
        head = model.head
        self._greedy = CtcSearch(head) if isinstance(head, CtcHead) else TransducerSearch(head, graphs)

    def run(self, jobs: Sequence[Job]) -> list[Result]:
        """Run one batch, or its halves if it does not fit in memory."""
        try:
            with torch.inference_mode(), self.placement.autocast():
                return self.run_whole(jobs)
        except (RuntimeError, MemoryError) as error:
            cause = faults.describe(error)
            if not faults.is_out_of_memory(error):
                # Vendor libraries have no common word for a dead device, so ask the device too.
                if faults.is_device_lost(error) or faults.why_dead(self.placement.device):
                    raise DeviceLostError(f"{self.report.device} failed: {cause}.") from error
                raise
        # Only here, past the handler, has the traceback let go of the failed batch's tensors.
        memory.release(self.placement.device)
        seconds = self.padded_seconds([len(job.waveform) for job in jobs])
        if len(jobs) == 1:
            raise OutOfMemoryError(f"{seconds:.0f} s of audio do not fit on {self.report.device}: {cause}.")
        self.max_batch_seconds = min(self.max_batch_seconds, seconds / 2)
        logger.warning("Out of memory: batches now hold at most %.0f s of audio.", self.max_batch_seconds)
        half = len(jobs) // 2
        return self.run(jobs[:half]) + self.run(jobs[half:])

    def run_whole(self, jobs: Sequence[Job]) -> list[Result]:
        """Silence, and clips too short for one frame, take no row of the batch."""
        needed = list(map(self._needs_encoder, jobs))
        results = self._results(list(compress(jobs, needed)))
        no_frames = torch.empty(0, self.model.encoder.dim, device=self.placement.device)
        return [
            next(results) if is_needed else Result(NO_WORDS, self.score(Encoded(job, no_frames)))
            for job, is_needed in zip(jobs, needed, strict=True)
        ]

    def encode(self, jobs: Sequence[Job]) -> tuple[Tensor, list[Encoded]]:
        """The batch, [rows, frames, dim], and each job's part of it. Spare rows hold silence."""
        samples = [len(job.waveform) for job in jobs]
        audio = np.zeros(self._shape(samples), np.float32)
        for row, job in zip(audio, jobs, strict=False):
            row[: len(job.waveform)] = job.waveform
        samples += samples[:1] * (len(audio) - len(samples))
        batch: Tensor = self.model.encoder(torch.from_numpy(audio).to(self.placement.device), samples)
        return batch, [Encoded(job, batch[row, : self._frames(job)]) for row, job in enumerate(jobs)]

    def search(self, batch: Tensor, clips: Sequence[Encoded]) -> list[Transcript]:
        lengths = [len(frames) if _needs_search(job) else 0 for job, frames in clips]
        if not any(lengths):
            return [NO_WORDS] * len(clips)
        model, spare = self.model, len(batch) - len(clips)
        keywords = [[spelling.normalize(model.vocabulary, word) for word in job.keywords] for job, _ in clips]
        boost = boost_for(model, keywords + [[]] * spare, batch.device)
        hypotheses = self._greedy(batch, lengths + [0] * spare, boost)
        return [
            transcript_of(model, hypothesis, len(clip.job.waveform) / SAMPLE_RATE)
            for clip, hypothesis in zip(clips, hypotheses, strict=False)
        ]

    def score(self, clip: Encoded) -> tuple[Candidate, ...]:
        job, frames = clip
        if not job.candidates:
            return ()
        return scoring.score_candidates(self.model, frames, job.candidates, len(job.waveform) / SAMPLE_RATE)

    def warm_up(self, speech: Waveform, max_batch_size: int, max_batch_seconds: float) -> None:
        wanted = [(1, len(speech))]
        if self.placement.fixed_shapes:
            wanted = shapes.warm_up_shapes(max_batch_size, max_batch_seconds)
        for rows, length in wanted:
            if rows == 1 or rows * length <= self.max_batch_seconds * SAMPLE_RATE:
                self.run([Job(np.resize(speech, length))] * rows)

    def padded_seconds(self, samples: Sequence[int]) -> float:
        return math.prod(self._shape(samples)) / SAMPLE_RATE

    def _results(self, jobs: Sequence[Job]) -> Iterator[Result]:
        batch, clips = self.encode(jobs)
        yield from map(Result, self.search(batch, clips), map(self.score, clips))

    def _shape(self, samples: Sequence[int]) -> tuple[int, int]:
        return shapes.padded_shape(samples) if self.placement.fixed_shapes else (len(samples), max(samples))

    def _frames(self, job: Job) -> int:
        return self.model.encoder.frames(len(job.waveform))

    def _needs_encoder(self, job: Job) -> bool:
        return self._frames(job) > 0 and bool(job.candidates or _needs_search(job))


def _needs_search(job: Job) -> bool:
    return job.transcribe and bool(np.ptp(job.waveform) > SILENCE)
