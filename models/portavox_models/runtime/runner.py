"""One batch on the device: encode, search, score."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain, pairwise, product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from portavox_models.accelerator import faults, memory, shapes, transfer
from portavox_models.accelerator.graphs import ENCODING, Graphs
from portavox_models.accelerator.placement import Placement
from portavox_models.accelerator.report import DeviceReport
from portavox_models.capabilities import Capabilities
from portavox_models.decoding.boosting import Boost
from portavox_models.decoding.ctc import CtcSearch
from portavox_models.decoding.entropy import entropies
from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.decoding.transducer import TransducerSearch
from portavox_models.decoding.words import transcript_of
from portavox_models.errors import DeviceLostError, OutOfMemoryError
from portavox_models.keywords.compiler import KeywordCompiler
from portavox_models.nn.heads import CtcHead
from portavox_models.nn.model import Model
from portavox_models.progress import load_progress
from portavox_models.results import SAMPLE_RATE, Candidate, Frames, Waveform
from portavox_models.runtime import batch
from portavox_models.runtime.batch import Batch, Output, Outputs, Part
from portavox_models.scoring import scorer as scoring
from portavox_models.speaker_embedding.printer import VoicePrinter
from portavox_models.steps import Steps, at_once, within
from portavox_models.tasks import (
    ResultType,
    Score,
    Task,
    Transcribe,
)

logger = logging.getLogger(__name__)


class Runner:
    """`compile_keywords`, `prepare` and `finish` are safe on any thread. All else is for the model's own."""

    def __init__(self, model: Model, placement: Placement, report: DeviceReport):
        self.model, self.placement, self.report = model, placement, report
        self.max_batch_seconds = math.inf  # of padded audio; running out of memory lowers it
        self.graphs = Graphs(placement.device, report)
        self.compile_keywords = KeywordCompiler(model)
        self.speaker_embedder = VoicePrinter(placement, report)
        self.capabilities = Capabilities(
            model.languages, language_bias=len(model.languages) > 1, keywords=True, scoring=True
        )
        head, graphs = model.head, self.graphs if placement.fixed_shapes else None
        self._search = (
            CtcSearch(head, graphs) if isinstance(head, CtcHead) else TransducerSearch(head, graphs)
        )
        # An accelerator encodes a few clips again for less than it would take to keep every clip's frames.
        self._keeps_frames = placement.device.type == "cpu" and not placement.fixed_shapes
        self._chores: list[Callable[[], object]] = []  # for the host to do while the device encodes

    def run(self, jobs: Sequence[Task[ResultType]]) -> list[ResultType]:
        return self.finish(self.compute(self.prepare(jobs)))

    def run_all(self, batches: Iterable[Sequence[Transcribe]]) -> Iterator[list[Any]]:
        """As `run` for each, but the batch before is finished and the next prepared while one is encoded."""
        preparations: Iterable[Callable[[], Batch]] = (cache(partial(self.prepare, jobs)) for jobs in batches)
        nothing: Callable[[], Batch] = list
        finishing: list[Callable[[], list[Any]]] = []
        for prepared, upcoming in pairwise(chain(preparations, [nothing])):
            self._chores = [*finishing, upcoming]
            try:
                outputs = self.compute(prepared())
            finally:
                self._chores = []
            yield from (finished() for finished in finishing)
            finishing = [cache(partial(self.finish, outputs))]
        yield from (finished() for finished in finishing)

    def prepare(self, jobs: Sequence[Task[Any]]) -> Batch:
        return batch.prepare(self.model, self.placement, jobs)

    def compute(self, parts: Batch) -> Outputs:
        return at_once(self._compute_each(parts))

    def compute_in_steps(self, parts: Batch) -> Steps[Outputs]:
        return self._compute_each(part._replace(takes_turns=True) for part in parts)

    def finish(self, outputs: Outputs) -> list[Any]:
        return batch.finish(self.model, outputs)

    def compute_whole(self, part: Part) -> Steps[Output]:
        hypotheses: Callable[[], list[Hypothesis]] = list
        encoded = torch.empty(0)
        if part.upload:
            audio, (samples, frames), *tables = part.upload.on_device()
            [bias] = part.bias.on_device() if part.bias else [None]
            encoded = yield from self._frames(part, audio, samples)
            while self._chores:
                self._chores.pop()()
            if longest := max(clip.frames * clip.searched for clip in part.rows):
                rows, boost = (tables[0], Boost(*tables[1:])) if tables else (slice(None), None)
                bias = None if bias is None else bias[rows]
                hypotheses = yield from self._search_in_steps(
                    encoded[rows], frames[rows], longest, boost, bias
                )
        kept, rated = self._kept_frames(part, encoded), self._rate(part, encoded, hypotheses)
        candidates = yield from self._score(part, encoded, hypotheses)
        prints = self.speaker_embedder.compute([clip.job for clip in part.clips])
        return Output(part.clips, hypotheses, candidates, kept, prints, rated)

    def warm_up(self, speech: Waveform, max_batch_size: int, max_batch_seconds: float) -> None:
        wanted = [(1, len(speech))]
        if self.placement.fixed_shapes:
            wanted = shapes.warm_up_shapes(max_batch_size, max_batch_seconds)
        letters = sorted(filter(str.isalpha, self.model.vocabulary.alphabet))
        # Each way to steer has a graph of its own. Only a choice of languages calls for a bias.
        biases = [None, np.zeros(1, np.float32)] if len(self.model.languages) > 1 else [None]
        _, *steering = product([None, self.compile_keywords(letters[:1])], biases)
        budget = self.max_batch_seconds
        boosted = set()
        for rows, length in wanted:
            if rows > 1 and rows * length > budget * SAMPLE_RATE:
                continue
            load_progress.note_step()
            job = Transcribe(np.resize(speech, length))
            self.compute(self.prepare([job] * rows))
            # The first of a size is its longest, whose search serves the others.
            if self.report.graphs and rows not in boosted and self.max_batch_seconds == budget:
                boosted.add(rows)
                for options, bias in steering:
                    self.compute(self.prepare([Transcribe(job.waveform, options, bias=bias)] * rows))
            if self.max_batch_seconds < budget:  # memory ran out, and the graphs so far are gone
                budget, boosted = self.max_batch_seconds, set()

    def padded_seconds(self, samples: Sequence[int]) -> float:
        return math.prod(batch.padded_shape(self.placement, samples)) / SAMPLE_RATE

    def close(self) -> None:
        """Let go of the weights by hand: a server's collector does not see what was made at start-up."""
        self.graphs.clear()
        self.speaker_embedder.close()
        del self.model.encoder, self.model.head, self._search, self.compile_keywords

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        self.compile_keywords.gives_way = True
        try:
            with (
                torch.inference_mode(),
                self.placement.autocast(),
                transfer.current_device(self.placement.device),
            ):
                yield
        finally:
            self.compile_keywords.gives_way = False

    def _compute_each(self, parts: Iterable[Part]) -> Steps[Outputs]:
        outputs: Outputs = []
        for part in parts:
            outputs += yield from self._compute_or_halve(part)
        return outputs

    def _compute_or_halve(self, part: Part) -> Steps[Outputs]:
        try:
            return [(yield from within(self._on_device, self.compute_whole(part)))]
        except (RuntimeError, MemoryError) as error:
            cause = faults.describe(error)
            if not faults.is_out_of_memory(error):
                # One error type covers a missing kernel and a dead device, so ask the device which it is.
                if faults.why_dead(self.placement.device):
                    raise DeviceLostError(f"{self.report.device} failed: {cause}.") from error
                raise
        # Only here, past the handler, has the traceback let go of the failed batch's tensors.
        had_graphs = self.graphs.clear()  # their pool is as large as the largest batch so far
        memory.release(self.placement.device)
        seconds = self.padded_seconds([len(clip.job.waveform) for clip in part.clips])
        if len(part.clips) == 1:
            if had_graphs:
                with self.graphs.paused():
                    return at_once(self._compute_or_halve(part))
            raise OutOfMemoryError(f"{seconds:.0f} s of audio do not fit on {self.report.device}: {cause}.")
        self.max_batch_seconds = min(self.max_batch_seconds, seconds / 2)
        logger.warning("Out of memory: batches now hold at most %.0f s of audio.", self.max_batch_seconds)
        return (yield from self._compute_each(batch.halves(self.model, self.placement, part.clips)))

    def _search_in_steps(
        self, encoded: Tensor, frames: Tensor, longest: int, boost: Boost | None, bias: Tensor | None
    ) -> Steps[Callable[[], list[Hypothesis]]]:
        if isinstance(self._search, TransducerSearch):
            return (yield from self._search.in_steps(encoded, frames, longest, boost, bias))
        return self._search(encoded, frames, longest, boost, bias)

    def _frames(self, part: Part, audio: Tensor, samples: Tensor) -> Steps[Tensor]:
        """Only the rows that did not bring their frames pass through the encoder."""
        brought = [clip.brought for clip in part.rows]
        new = [row for row, frames in enumerate(brought) if frames is None]
        if len(new) == len(brought) or not self._keeps_frames:
            return (yield from self._encode_in_steps(part, audio, samples))
        encoded: Iterator[Tensor] = iter(())
        if new:
            audio, samples = audio[new, : int(samples[new].max())], samples[new]
            encoded = iter((yield from self._encode_in_steps(part, audio, samples)))
        rows = [next(encoded).float() if frames is None else torch.from_numpy(frames) for frames in brought]
        return pad_sequence(rows, batch_first=True)

    def _kept_frames(self, part: Part, encoded: Tensor) -> dict[int, Frames]:
        rows = [(place, clip) for place, clip in enumerate(part.clips) if clip.has_row]
        return {
            place: encoded[row, : clip.frames].to(torch.float32, copy=True).numpy()
            for row, (place, clip) in enumerate(rows)
            if isinstance(clip.job, Transcribe) and clip.job.keep_frames and self._keeps_frames
        }

    def _rate(
        self, part: Part, encoded: Tensor, hypotheses: Callable[[], list[Hypothesis]]
    ) -> dict[int, tuple[float, ...]]:
        rows = enumerate(place for place, clip in enumerate(part.clips) if clip.has_row)
        asked = {place: row for row, place in rows if part.rows[row].rated and part.rows[row].searched}
        if not asked:
            return {}
        frames, found = [encoded[row, : part.rows[row].frames] for row in asked.values()], hypotheses()
        rated = entropies(self.model.head, frames, [found[row] for row in asked.values()])
        return dict(zip(asked, rated, strict=True))

    def _encode_in_steps(self, part: Part, audio: Tensor, samples: Tensor) -> Steps[Tensor]:
        """An accelerator is done in less than a turn."""
        if part.takes_turns and not self.placement.fixed_shapes:
            return (yield from self.model.encoder.encode(audio, samples))
        return self._encode(audio, samples)

    def _encode(self, audio: Tensor, samples: Tensor) -> Tensor:
        """The next call may overwrite the result. Clips too long to be warmed up are too rare for a graph."""
        encoder, graphs, (rows, length) = self.model.encoder, self.graphs, audio.shape
        kept = graphs.cache.get(key := ("encoder", rows, length))
        if kept is None and (length > shapes.MAX_WARM_UP_SAMPLES or not graphs.allows(ENCODING)):
            eager: Tensor = encoder(audio, samples)
            return eager
        inputs, counts, encoded, run = kept or (
            graphs.buffer("audio", audio.shape, audio.dtype),
            graphs.buffer("samples", samples.shape, samples.dtype),
            graphs.buffer("encoded", (rows, encoder.frames(length), encoder.dim), torch.float32).zero_(),
            None,
        )
        inputs.copy_(audio)
        counts.copy_(samples)
        if run is None:
            run = graphs.capture(ENCODING, lambda: encoded.copy_(encoder(inputs, counts)), [encoded])
            graphs.cache[key] = inputs, counts, encoded, run
        run()
        return encoded

    def _score(
        self, part: Part, encoded: Tensor, hypotheses: Callable[[], list[Hypothesis]]
    ) -> Steps[list[tuple[Candidate, ...]]]:
        scored: list[tuple[Candidate, ...]] = [()] * len(part.clips)
        if not any(clip.texts for clip in part.clips):
            return scored
        encoded, found, row = encoded.clone(), hypotheses(), 0  # another batch may be encoded between steps
        for place, clip in enumerate(part.clips):
            job, frames = clip.job, encoded[row, : clip.frames] if clip.has_row else torch.empty(0)
            if not isinstance(job, Score):
                row += clip.has_row
                continue
            seconds, heard = len(job.waveform) / SAMPLE_RATE, job.transcript or ()
            if clip.texts and job.style == "exact":
                scored[place] = yield from scoring.score(self.model, frames, clip.texts, seconds)
            elif clip.texts:
                if job.transcript is None and clip.searched:
                    heard = transcript_of(self.model, found[row], seconds).words
                scored[place] = yield from scoring.score_words(self.model, frames, job.texts, heard, seconds)
            row += clip.has_row
        return scored
