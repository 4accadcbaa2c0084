"""One batch on the device: encode, search, score."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from portavox_models import batch, scoring
from portavox_models.accelerator import faults, memory, shapes
from portavox_models.accelerator.graphs import capture
from portavox_models.accelerator.placement import Placement
from portavox_models.accelerator.report import DeviceReport
from portavox_models.batch import Batch, Output, Outputs, Part
from portavox_models.decoding.ctc import CtcSearch
from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.decoding.keywords import Boost
from portavox_models.decoding.transducer import TransducerSearch
from portavox_models.errors import DeviceLostError, OutOfMemoryError
from portavox_models.heads import CtcHead
from portavox_models.model import Model
from portavox_models.results import SAMPLE_RATE, Job, Result, Waveform

logger = logging.getLogger(__name__)


class Runner:
    """`prepare` and `finish` are safe on any thread. All else belongs to the thread that loaded the model."""

    def __init__(self, model: Model, placement: Placement, report: DeviceReport):
        self.model, self.placement, self.report = model, placement, report
        self.max_batch_seconds = math.inf  # of padded audio; running out of memory lowers it
        graphs = partial(capture, report=report) if placement.fixed_shapes else None
        head = model.head
        self._search = CtcSearch(head) if isinstance(head, CtcHead) else TransducerSearch(head, graphs)

    def run(self, jobs: Sequence[Job]) -> list[Result]:
        return self.finish(self.compute(self.prepare(jobs)))

    def prepare(self, jobs: Sequence[Job]) -> Batch:
        return batch.prepare(self.model, self.placement, jobs)

    def compute(self, parts: Batch) -> Outputs:
        return [output for part in parts for output in self._compute_or_halve(part)]

    def finish(self, outputs: Outputs) -> list[Result]:
        return batch.finish(self.model, outputs)

    def compute_whole(self, part: Part) -> Output:
        hypotheses: Callable[[], list[Hypothesis]] = list
        encoded = torch.empty(0)
        if part.upload:
            audio, (samples, frames), *tables = part.upload.arrive()
            encoded = self.model.encoder(audio, samples)
            if longest := max(clip.frames * clip.searched for clip in part.rows):
                hypotheses = self._search(encoded, frames, longest, Boost(*tables) if tables else None)
        return Output(part.clips, hypotheses, self._align(part, encoded))

    def warm_up(self, speech: Waveform, max_batch_size: int, max_batch_seconds: float) -> None:
        wanted = [(1, len(speech))]
        if self.placement.fixed_shapes:
            wanted = shapes.warm_up_shapes(max_batch_size, max_batch_seconds)
        for rows, length in wanted:
            if rows == 1 or rows * length <= self.max_batch_seconds * SAMPLE_RATE:
                self.compute(self.prepare([Job(np.resize(speech, length))] * rows))

    def padded_seconds(self, samples: Sequence[int]) -> float:
        return math.prod(batch.padded_shape(self.placement, samples)) / SAMPLE_RATE

    def _compute_or_halve(self, part: Part) -> Outputs:
        try:
            with torch.inference_mode(), self.placement.autocast():
                return [self.compute_whole(part)]
        except (RuntimeError, MemoryError) as error:
            cause = faults.describe(error)
            if not faults.is_out_of_memory(error):
                # Vendor libraries have no common word for a dead device, so ask the device too.
                if faults.is_device_lost(error) or faults.why_dead(self.placement.device):
                    raise DeviceLostError(f"{self.report.device} failed: {cause}.") from error
                raise
        # Only here, past the handler, has the traceback let go of the failed batch's tensors.
        memory.release(self.placement.device)
        seconds = self.padded_seconds([len(clip.job.waveform) for clip in part.clips])
        if len(part.clips) == 1:
            raise OutOfMemoryError(f"{seconds:.0f} s of audio do not fit on {self.report.device}: {cause}.")
        self.max_batch_seconds = min(self.max_batch_seconds, seconds / 2)
        logger.warning("Out of memory: batches now hold at most %.0f s of audio.", self.max_batch_seconds)
        halves = batch.halves(self.model, self.placement, part.clips)
        return [output for half in halves for output in self._compute_or_halve(half)]

    def _align(self, part: Part, encoded: Tensor) -> list[list[scoring.Alignment]]:
        alignments, row = [], 0
        for clip in part.clips:
            aligned = []
            if clip.texts:
                frames = encoded[row, : clip.frames] if clip.has_row else torch.empty(0)
                aligned = scoring.align(self.model, frames, clip.texts)
            alignments.append(aligned)
            row += clip.has_row
        return alignments
