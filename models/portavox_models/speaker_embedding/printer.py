"""The speaker model beside a recogniser. It costs nothing until it is asked for."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from portavox_models.accelerator import transfer
from portavox_models.accelerator.placement import Placement, full_precision
from portavox_models.accelerator.report import DeviceReport
from portavox_models.checkpoints import speaker_model
from portavox_models.errors import CheckpointError, SpeakerModelError
from portavox_models.nn.campplus import CamPlusPlus
from portavox_models.nn.weights import Stored, Weights
from portavox_models.results import Embeddings
from portavox_models.speaker_embedding import rows, selftest
from portavox_models.tasks import (
    Embed,
    Task,
)

RETRY_SECONDS = 30  # or requests would queue up, each to wait for a hub that does not answer


class VoicePrinter:
    def __init__(self, placement: Placement, report: DeviceReport):
        self.file: str | Path | None = None  # None for the makers' weights
        self._placement, self._report = placement, report
        self._tensors: dict[str, Stored] = {}
        self._network: CamPlusPlus | None = None
        self._reading = threading.Lock()
        self._refusal, self._retry_at = "", -math.inf

    @property
    def is_ready(self) -> bool:
        return self._network is not None

    def read(self) -> None:
        """Get the weights, so that the device need not wait for a download. Safe on any thread."""
        with self._reading:
            if time.monotonic() < self._retry_at:
                raise SpeakerModelError(self._refusal)
            if self._tensors or self.is_ready:
                return
            try:
                CamPlusPlus(Weights(tensors := speaker_model.read(self.file)))
            except CheckpointError as error:
                self._refusal = f"Speaker labels need CAM++'s weights (see --speaker-model). {error}"
                self._retry_at = time.monotonic() + RETRY_SECONDS
                raise SpeakerModelError(self._refusal) from error
            self._tensors = tensors

    @torch.inference_mode()
    def start(self) -> CamPlusPlus:
        """Place and check the network, once, on the device's thread."""
        if self._network is None:
            self.read()
            build = partial(_build, self._tensors)
            try:
                with full_precision(self._placement.device), full_precision(torch.device("cpu")):
                    self._network = selftest.validated(build, self._placement, self._report)
            except SpeakerModelError as error:
                self._refusal, self._retry_at = str(error), math.inf
                raise
            self._tensors = {}
        return self._network

    def close(self) -> None:
        self._tensors, self._network = {}, None

    def compute(self, jobs: Sequence[Task[Any]]) -> Callable[[], list[tuple[Embeddings, ...]]]:
        """The runs of all jobs share rows. The function waits for the device, and gives each job's prints."""
        if not (runs := [rows.Run.of(job.waveform, bounds) for job in jobs for bounds in _segments(job)]):
            return lambda: [()] * len(jobs)
        network, device, fixed_shapes = self.start(), self._placement.device, self._placement.fixed_shapes
        filled = list(rows.fill(runs, rows.DEVICE_ROW if fixed_shapes else rows.CPU_ROW))
        with full_precision(device):  # each kernel casts for itself, and sums over time need FP32
            inputs = ([transfer.send(x, device) for x in rows.lay_out(row, fixed_shapes)] for row in filled)
            fetched = transfer.fetch(*(network(*arguments) for arguments in inputs))

        def by_job() -> list[tuple[Embeddings, ...]]:
            prints = (own for pair in zip(filled, fetched(), strict=True) for own in rows.split(*pair))
            return [tuple(islice(prints, len(_segments(job)))) for job in jobs]

        return by_job


def _segments(task: Task[Any]) -> Sequence[Sequence[float]]:
    return task.segments if isinstance(task, Embed) else ()


def _build(tensors: dict[str, Stored]) -> CamPlusPlus:
    return CamPlusPlus(Weights(tensors))
