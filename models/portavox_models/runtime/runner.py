"""Runs batches of tasks on one model: it encodes and decodes once, and hands each task its frames."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from portavox_models.accelerator import faults, memory, shapes, transfer
from portavox_models.accelerator.graphs import Graphs
from portavox_models.accelerator.placement import Placement
from portavox_models.accelerator.report import DeviceReport
from portavox_models.decoding.boosting import Boost
from portavox_models.decoding.decoder import DecoderInput, PendingHypotheses, decoder_for
from portavox_models.errors import DeviceLostError, OutOfMemoryError
from portavox_models.keywords.compiler import KeywordCompiler
from portavox_models.keywords.keyword_list import KeywordList
from portavox_models.nn.model import Model
from portavox_models.nn.streaming_conformer import StreamingConformerEncoder
from portavox_models.progress import load_progress
from portavox_models.results import SAMPLE_RATE, Bias
from portavox_models.runtime import batch
from portavox_models.runtime.batch import Batch, Clip, Part
from portavox_models.runtime.encoding import BatchEncoder
from portavox_models.runtime.handlers import (
    EmbedHandler,
    Handler,
    Hypotheses,
    PendingResult,
    ScoreHandler,
    TranscribeHandler,
)
from portavox_models.runtime.probe import ProbeHandler
from portavox_models.runtime.selftest import speaker_model
from portavox_models.runtime.selftest.known_answer import KnownAnswer
from portavox_models.runtime.streaming import StreamHandler
from portavox_models.speaker_embedding.embedder import SpeakerEmbedder
from portavox_models.starter import sample
from portavox_models.steps import Steps, at_once, within
from portavox_models.tasks import ResultType, Task, Transcribe

logger = logging.getLogger(__name__)

Outputs = list[PendingResult]  # one for each task of a batch, in order


class Runner:
    """Runs batches in three stages: `prepare`, `compute` and `finish`.

    `prepare`, `finish` and `compile_keywords` are safe on any thread, so they can overlap another batch's
    `compute`. Everything else belongs on the model's own thread.
    """

    def __init__(
        self,
        model: Model,
        placement: Placement,
        report: DeviceReport,
        known_answer: KnownAnswer | None = None,
    ):
        self.model = model
        self.placement = placement
        self.report = report
        self.known_answer = known_answer  # None if the model runs despite a failed self-test
        self.used_shapes: set[tuple[int, int]] = set()  # on an accelerator; the canary removes what it checks
        self.max_batch_seconds = math.inf  # of padded audio; running out of memory lowers it
        self._heap = memory.HeapTrimmer() if placement.device.type == "cpu" else None
        self.graphs = Graphs(placement.device, report)
        self.decoder = decoder_for(model.head, self.graphs if placement.fixed_shapes else None)
        self.window_samples = model.encoder.window_samples
        self.capabilities = self.decoder.capabilities(model.languages)
        if self.window_samples:
            self.capabilities = replace(self.capabilities, window_seconds=self.window_samples / SAMPLE_RATE)
        if model.encoder.language_prompt:
            self.capabilities = replace(self.capabilities, language_prompt=True, language_bias=False)
        self.streams: StreamHandler | None = None
        if isinstance(model.encoder, StreamingConformerEncoder):
            self.streams = StreamHandler(model.encoder, self.decoder, self.graphs)
            self.capabilities = replace(
                self.capabilities, streaming=True, latency_ms=model.encoder.latency_ms
            )
        self.compile_keywords = KeywordCompiler(model)
        self.speaker_embedder = SpeakerEmbedder(
            placement, partial(speaker_model.convert_and_validate, requested=placement, report=report)
        )
        self.batch_encoder = BatchEncoder(model.encoder, placement, self.graphs)
        # Scoring yields, after which the frames may be overwritten, so no handler after it may read them.
        self._handlers: tuple[Handler, ...] = (
            TranscribeHandler(model, self.capabilities, self.decoder, self.batch_encoder),
            ProbeHandler(model),
            ScoreHandler(model, self.capabilities),
            EmbedHandler(self.speaker_embedder),
            *([self.streams] if self.streams else []),
        )

    def run(self, tasks: Sequence[Task[ResultType]]) -> list[ResultType]:
        """Run one batch through all three stages, and return each task's result in order."""
        return self.finish(self.compute(self.prepare(tasks)))

    def prepare(self, tasks: Sequence[Task[Any]]) -> Batch:
        """Pad the clips and start their upload."""
        return list(batch.make_parts(self.model, self.placement, [self._clip_for(task) for task in tasks]))

    def compute(self, parts: Batch) -> Outputs:
        """Do the device's work. A batch that does not fit in memory runs in halves."""
        return at_once(self._compute_parts(parts, preemptible=False))

    def compute_in_steps(self, parts: Batch) -> Steps[Outputs]:
        """Do `compute` as a generator. Other batches may be computed between two of its steps."""
        return self._compute_parts(parts, preemptible=True)

    def finish(self, outputs: Outputs) -> list[Any]:
        """Build each task's result, such as its words."""
        return [build_result() for build_result in outputs]

    def compute_part(self, part: Part, preemptible: bool) -> Steps[Outputs]:
        """Encode and decode one part, then give each type of task to its handler."""
        encoded = torch.empty(0)
        pending: PendingHypotheses = list
        if part.upload:
            audio, (samples, lengths), *keyword_tables = part.upload.on_device()
            if self.placement.fixed_shapes:
                self.used_shapes.add((audio.shape[0], audio.shape[1]))
            encoded = yield from self.batch_encoder.encode(part.rows, audio, samples, preemptible)
            if prompt := self.model.encoder.language_prompt:
                prompt.overwrite(encoded, [clip.options.language for clip in part.rows])
            if any(clip.is_decoded for clip in part.rows):
                decoder_input = _decoder_input(part, encoded, lengths, keyword_tables)
                pending = yield from self.decoder.decode_in_steps(decoder_input)
        hypotheses = Hypotheses(part.rows, pending)
        row_of = {clip: row for row, clip in enumerate(part.rows)}

        def frames_of(clip: Clip) -> Tensor:
            return encoded[row_of[clip], : clip.frame_count]

        outputs: dict[Clip, PendingResult] = {}
        for handler in self._handlers:
            clips = [clip for clip in part.clips if isinstance(clip.task, handler.task_type)]
            if clips:
                results = yield from handler.compute(clips, frames_of, hypotheses)
                outputs.update(zip(clips, results, strict=True))
        return [outputs[clip] for clip in part.clips]

    def warm_up(self, max_batch_size: int, max_batch_seconds: float) -> None:
        """Run each shape once, so that no request waits for kernels to be chosen or graphs to be captured."""
        speech = sample.waveform()
        wanted_shapes = [(1, len(speech))]
        if self.placement.fixed_shapes:
            wanted_shapes = shapes.warm_up_shapes(max_batch_size, max_batch_seconds, self.window_samples)
        decoding_variants = self._decoding_variants()
        budget = self.max_batch_seconds
        sizes_with_variants = set()
        for rows, samples in wanted_shapes:
            if rows > 1 and rows * samples > budget * SAMPLE_RATE:
                continue
            load_progress.note_step()
            waveform = np.resize(speech, samples)
            self.compute(self.prepare([Transcribe(waveform)] * rows))
            # The first shape with this many rows is the longest, and its decoding graphs serve the others.
            if self.report.graphs and rows not in sizes_with_variants and self.max_batch_seconds == budget:
                sizes_with_variants.add(rows)
                for keywords, bias in decoding_variants:
                    self.compute(self.prepare([Transcribe(waveform, keywords, bias)] * rows))
            if self.max_batch_seconds < budget:  # memory ran out, which dropped all graphs so far
                budget = self.max_batch_seconds
                sizes_with_variants.clear()
        if self.streams and self.placement.fixed_shapes:
            for steps in self.streams.warm_up_batches(max_batch_size, speech):
                load_progress.note_step()
                self.compute(self.prepare(steps))

    def usual_entropy(self) -> float:
        """Return the mean entropy on the sample, which is clear English, as a baseline for this model."""
        [result] = self.run([Transcribe(sample.waveform(), with_entropies=True)])
        return float(np.mean(result.entropies or [0]))

    def padded_seconds(self, samples: Sequence[int]) -> float:
        """Return the seconds of audio, padding included, in the batch that holds clips of these lengths."""
        return math.prod(batch.padded_shape(self.placement, samples, self.window_samples)) / SAMPLE_RATE

    def memory_bytes(self) -> int:
        """Return how much of the device's memory this process uses, for all of its models."""
        return memory.in_use(self.placement.device)

    @contextmanager
    def on_device(self) -> Iterator[None]:
        """Set the thread's modes for one step, and have keyword compilation leave the GIL to it meanwhile."""
        self.compile_keywords.model_is_busy = True
        try:
            with (
                torch.inference_mode(),
                self.placement.autocast(),
                transfer.current_device(self.placement.device),
            ):
                yield
        finally:
            self.compile_keywords.model_is_busy = False

    def close(self) -> None:
        """Drop every reference to the weights. A server's garbage collector skips objects from start-up."""
        self.graphs.clear()
        self.speaker_embedder.close()
        del self.model.encoder, self.model.head
        del self.batch_encoder, self.decoder, self.compile_keywords, self.streams, self._handlers

    def _clip_for(self, task: Task[Any]) -> Clip:
        for handler in self._handlers:
            if isinstance(task, handler.task_type):
                return handler.prepare(task)
        raise TypeError(f"A runner has no handler for {type(task).__name__}.")

    def _decoding_variants(self) -> list[tuple[KeywordList | None, Bias | None]]:
        """Return each way to decode with keywords, a bias or both, since each has a graph of its own."""
        keyword_choices: list[KeywordList | None] = [None]
        if self.capabilities.keywords:
            letters = sorted(filter(str.isalpha, self.model.vocabulary.alphabet))
            keyword_choices.append(self.compile_keywords(letters[:1]))
        bias_choices: list[Bias | None] = [None]
        if self.capabilities.language_bias:
            bias_choices.append(np.zeros(1, np.float32))
        _plain, *variants = product(keyword_choices, bias_choices)
        return variants

    def _compute_parts(self, parts: Iterable[Part], preemptible: bool) -> Steps[Outputs]:
        outputs: Outputs = []
        for part in parts:
            outputs += yield from self._compute_or_halve(part, preemptible)
        if self._heap:
            self._heap.trim_if_grown()
        return outputs

    def _compute_or_halve(self, part: Part, preemptible: bool) -> Steps[Outputs]:
        """Compute a part. If memory runs out, lower `max_batch_seconds` and compute its halves."""
        try:
            return (yield from within(self.on_device, self.compute_part(part, preemptible)))
        except (RuntimeError, MemoryError) as error:
            cause = faults.describe(error)
            if not faults.is_out_of_memory(error):
                # A missing kernel and a dead device raise the same type, so ask the device which it is.
                if faults.why_dead(self.placement.device):
                    raise DeviceLostError(f"{self.report.device} failed: {cause}.") from error
                raise
        # Memory is freed after the `except` block, in which the traceback still holds the batch's tensors.
        had_graphs = self.graphs.clear()  # their pool is as large as the largest batch so far
        memory.release(self.placement.device)
        seconds = self.padded_seconds([len(clip.task.waveform) for clip in part.clips])
        if len(part.clips) == 1:
            if had_graphs:
                with self.graphs.paused():
                    return at_once(self._compute_or_halve(part, preemptible))
            raise OutOfMemoryError(f"{seconds:.0f} s of audio do not fit on {self.report.device}: {cause}.")
        self.max_batch_seconds = min(self.max_batch_seconds, seconds / 2)
        logger.warning("Out of memory: batches now hold at most %.0f s of audio.", self.max_batch_seconds)
        halves = batch.make_halves(self.model, self.placement, part.clips)
        return (yield from self._compute_parts(halves, preemptible))


def _decoder_input(
    part: Part, encoded: Tensor, lengths: Tensor, keyword_tables: Sequence[Tensor]
) -> DecoderInput:
    """Return the decoder's batch, in which the row of each clip with keywords appears a second time."""
    max_length = max(clip.frame_count for clip in part.rows if clip.is_decoded)
    bias = part.bias.on_device()[0] if part.bias else None
    if not keyword_tables:
        options = [clip.options if clip.is_decoded else None for clip in part.rows]
        options += [None] * (len(encoded) - len(options))
        return DecoderInput(encoded, lengths, max_length, bias=bias, options=options)
    source_rows, *boost = keyword_tables
    if bias is not None:
        bias = bias[source_rows]
    return DecoderInput(encoded[source_rows], lengths[source_rows], max_length, Boost(*boost), bias)
