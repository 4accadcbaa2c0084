"""Runs `StreamStep` tasks: it gives each stream a slot in the caches, and computes a batch's steps as one."""

import logging
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from portavox_models.accelerator import faults, shapes, transfer
from portavox_models.accelerator.graphs import ENCODING, Graphs
from portavox_models.decoding.decoder import Decoder
from portavox_models.decoding.streaming import decode_chunks
from portavox_models.errors import InputError, OutOfMemoryError
from portavox_models.nn.streaming_conformer import (
    SPARE_SLOT,
    ChunkEncoder,
    Position,
    StreamingConformerEncoder,
)
from portavox_models.results import Waveform
from portavox_models.runtime.batch import Clip
from portavox_models.runtime.handlers import FramesOf, Handler, Hypotheses, PendingResult
from portavox_models.steps import Steps
from portavox_models.tasks import StreamKey, StreamStep, StreamStepResult

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Slot:
    """One stream's place in the caches."""

    index: int
    oldest_frame: int
    latest_chunk: int  # the first frame of the latest chunk that was begun


class StreamHandler(Handler):
    """Encodes and decodes one chunk of each stream. A stream's slot is freed when its key is collected."""

    task_type = StreamStep

    def __init__(self, encoder: StreamingConformerEncoder, decoder: Decoder[Any], graphs: Graphs):
        self._encoder = encoder
        self._decoder = decoder
        self._graphs = graphs
        self.layout = encoder.layout
        self._slots = weakref.WeakKeyDictionary[StreamKey, _Slot]()
        self._free_slots: list[int] = []  # any thread may append to it

    @cached_property
    def chunk_encoder(self) -> ChunkEncoder:
        """The encoder with the caches. It is made at the first step, on the device's thread."""
        return ChunkEncoder(self._encoder, self.layout)

    def prepare(self, task: StreamStep) -> Clip:
        if len(task.waveform) != self.layout.window_samples:
            raise InputError("This step is from a stream of another model, or of another latency.")
        return Clip(task)

    def compute(
        self, clips: Sequence[Clip], frames_of: FramesOf, hypotheses: Hypotheses
    ) -> Steps[list[PendingResult]]:
        yield from ()  # a step is short, and its listeners are waiting
        tasks = [cast(StreamStep, clip.task) for clip in clips]
        encoded = self._encode(tasks)
        if prompt := self._encoder.language_prompt:
            prompt.overwrite(encoded, [task.language for task in tasks])
        lengths = [
            min(self.layout.frames, self.layout.total_frames(task.samples) - task.first_frame)
            for task in tasks
        ]
        wait_for_frames = transfer.fetch(encoded.float()) if any(task.keep_frames for task in tasks) else None
        decoded = cache(decode_chunks(self._decoder, encoded, lengths, [task.predictor for task in tasks]))

        def result(row: int) -> StreamStepResult:
            frames = None
            if wait_for_frames and tasks[row].keep_frames:
                frames = wait_for_frames()[0][row, : lengths[row]]
            return StreamStepResult(*decoded()[row], frames)

        return [partial(result, row) for row in range(len(tasks))]

    def warm_up_batches(self, max_batch_size: int, speech: Waveform) -> list[list[StreamStep]]:
        """Return a batch of first steps for each fixed shape. The first is largest, and sizes the caches."""
        window = np.resize(speech, self.layout.window_samples)
        steps = [StreamStep(window, StreamKey(), 0, len(window)) for _ in range(max_batch_size)]
        sizes = {min(shapes.bucket(size), max_batch_size) for size in range(1, max_batch_size + 1)}
        return [steps[:size] for size in sorted(sizes, reverse=True)]

    def _encode(self, tasks: Sequence[StreamStep]) -> Tensor:
        """Return [rows, frames, dim], which the next call may overwrite."""
        placement, window_samples = self._encoder.placement, self.layout.window_samples
        rows = shapes.bucket(len(tasks)) if placement.fixed_shapes else len(tasks)
        self._open_slots(tasks)
        positions = [self._position_of(task) for task in tasks]
        positions += [Position(SPARE_SLOT, 0, 0, window_samples)] * (rows - len(tasks))
        audio = np.zeros((rows, window_samples), np.float32)
        np.stack([task.waveform for task in tasks], out=audio[: len(tasks)])
        windows = transfer.send(torch.from_numpy(audio), placement.device)
        table = transfer.send(torch.tensor(positions).T.contiguous(), placement.device)
        if not (placement.fixed_shapes and self._graphs.allows(ENCODING)):
            return self.chunk_encoder(windows, *table)
        return self._replay(windows, table)

    def _replay(self, windows: Tensor, table: Tensor) -> Tensor:
        """Replay the graph for this many rows and these caches, or capture it first."""
        graphs, chunk_encoder = self._graphs, self.chunk_encoder
        key = "stream encoder", len(windows), chunk_encoder.slots
        if key in graphs.cache:
            windows_buffer, table_buffer, encoded, run = graphs.cache[key]
        else:
            windows_buffer = graphs.buffer("stream windows", windows.shape, windows.dtype)
            table_buffer = graphs.buffer("stream positions", table.shape, table.dtype)
            shape = len(windows), self.layout.frames, self._encoder.dim
            encoded, run = graphs.buffer("stream frames", shape, torch.float32).zero_(), None
        windows_buffer.copy_(windows)
        table_buffer.copy_(table)
        if run is None:
            # The caches need no restoring after the capture, since running a step again leaves them the same.
            run = graphs.capture(
                ENCODING, lambda: encoded.copy_(chunk_encoder(windows_buffer, *table_buffer)), [encoded]
            )
            graphs.cache[key] = windows_buffer, table_buffer, encoded, run
        run()
        return cast(Tensor, encoded)

    def _open_slots(self, tasks: Sequence[StreamStep]) -> None:
        """Give an empty slot to each stream that has none."""
        if len({task.stream for task in tasks}) < len(tasks):
            raise InputError("A batch can hold only one step of each stream.")
        newcomers = [task for task in tasks if task.stream not in self._slots]
        if (lacking := len(newcomers) - len(self._free_slots)) > 0:
            self._add_slots(lacking)
        for task in newcomers:
            if task.first_frame:  # its cache was left behind with the runner that the canary replaced
                logger.warning("The model was loaded again, so a live stream goes on without its context.")
            index = self._free_slots.pop()
            weakref.finalize(task.stream, self._free_slots.append, index)
            self.chunk_encoder.clear(index)
            self._slots[task.stream] = _Slot(index, task.first_frame, task.first_frame)

    def _add_slots(self, count: int) -> None:
        """Add at least this many slots. They double, since a GPU must then capture its graphs again."""
        before = self.chunk_encoder.slots
        try:
            self.chunk_encoder.resize(before + max(count, before - 1))
        except (RuntimeError, MemoryError) as error:
            if not faults.is_out_of_memory(error):
                raise
            raise OutOfMemoryError(f"The device has no memory for more than {before - 1} streams.") from error
        self._free_slots[:0] = reversed(range(before, self.chunk_encoder.slots))

    def _position_of(self, task: StreamStep) -> Position:
        slot = self._slots[task.stream]
        if task.first_frame not in (slot.latest_chunk, slot.latest_chunk + self.layout.frames):
            raise InputError("A stream's steps must run in order. Only the latest can run again.")
        slot.latest_chunk = task.first_frame
        return Position(slot.index, task.first_frame, slot.oldest_frame, task.samples)
