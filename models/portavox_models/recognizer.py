"""The front door: waveforms in, transcripts and scores out."""

import logging
import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from portavox_models import checkpoints, scoring, spelling
from portavox_models.accelerator import detection, faults, memory, shapes, startup
from portavox_models.accelerator.graphs import capture
from portavox_models.accelerator.placement import Convolution, Placement
from portavox_models.accelerator.report import Backend
from portavox_models.decoding.ctc import CtcSearch
from portavox_models.decoding.keywords import boost_for
from portavox_models.decoding.transducer import TransducerSearch
from portavox_models.decoding.words import transcript_of
from portavox_models.errors import DeviceLostError, InputError, OutOfMemoryError
from portavox_models.heads import CtcHead
from portavox_models.model import Model
from portavox_models.results import SAMPLE_RATE, Candidate, Job, Result, Transcript, Waveform
from portavox_models.starter import sample

logger = logging.getLogger(__name__)

BATCH_SIZE = 8  # for `transcribe`; a server forms its own batches
BATCH_SECONDS = 240.0
SILENCE = 1e-4  # peak to peak: three steps of 16-bit audio, which normalisation would blow up into noise


class Recognizer:
    """One model on one device. Load it and run it on one thread."""

    def __init__(self, name: str, model: Model, placement: Placement, backend: Backend):
        self.name, self.backend = name, backend
        self.languages, self.loss_type = model.languages, model.head.loss_type
        self.max_batch_seconds = math.inf  # of padded audio; running out of memory lowers it
        self._model, self._placement = model, placement
        self._search = (
            CtcSearch(model.head)
            if isinstance(model.head, CtcHead)
            else TransducerSearch(
                model.head, partial(capture, backend=backend) if placement.fixed_shapes else None
            )
        )

    @classmethod
    def load(
        cls,
        model: str | Path | None = None,
        *,
        device: str = "auto",
        precision: str = "auto",
        decoder: str = "auto",
        convolution: Convolution = "auto",
        tf32: bool = False,
        graphs: bool = True,
        force_precision: bool = False,
    ) -> "Recognizer":
        """`model` is a `.nemo` file, a folder, a Hugging Face id, `parakeet`, `jasper` or `starter`."""
        detection.choose(device)  # a wrong device should not cost a download
        checkpoint = checkpoints.find(model)
        placed = startup.start(
            partial(checkpoint.build, decoder),
            checkpoint.fingerprint,
            sample.waveform(),
            device=device,
            precision=precision,
            convolution=convolution,
            tf32=tf32,
            graphs=graphs,
            force_precision=force_precision,
        )
        return cls(checkpoint.name, *placed)

    def transcribe(self, waveforms: Sequence[ArrayLike], keywords: Sequence[str] = ()) -> list[Transcript]:
        """One transcript for each 16 kHz mono waveform, in order. `keywords` are favoured in all of them."""
        spelled = tuple(map(self.normalize, _texts("keywords", keywords)))  # refused before any work is done
        jobs = [Job(_waveform(waveform), keywords=spelled) for waveform in waveforms]
        transcripts = {}
        for batch in self._batches([len(job.waveform) for job in jobs]):
            results = self.run([jobs[index] for index in batch])
            transcripts.update(
                {index: result.transcript for index, result in zip(batch, results, strict=True)}
            )
        return [transcripts[index] for index in range(len(jobs))]

    def score(self, waveform: ArrayLike, texts: Sequence[str]) -> tuple[Candidate, ...]:
        """How likely each text is for this waveform, and when its words were said."""
        job = Job(_waveform(waveform), transcribe=False, candidates=_texts("texts", texts))
        scoring.check_limits(job.candidates, len(job.waveform) / SAMPLE_RATE)
        return self.run([job])[0].candidates

    def normalize(self, text: str) -> str:
        """`text` as the model would spell it. Safe on any thread."""
        return spelling.normalize(self._model.vocabulary, text)

    def run(self, jobs: Sequence[Job]) -> list[Result]:
        """Run one batch, or its halves if it does not fit in memory."""
        try:
            with torch.inference_mode(), self._placement.autocast():
                return self._run(jobs)
        except (RuntimeError, MemoryError) as error:
            cause = faults.describe(error)
            if not faults.is_out_of_memory(error):
                # Vendor libraries have no common word for a dead device, so ask the device too.
                if faults.is_device_lost(error) or faults.why_dead(self._placement.device):
                    raise DeviceLostError(f"{self.backend.device} failed: {cause}.") from error
                raise
        # Only here, past the handler, has the traceback let go of the failed batch's tensors.
        memory.release(self._placement.device)
        seconds = self.padded_seconds([len(job.waveform) for job in jobs])
        if len(jobs) == 1:
            raise OutOfMemoryError(f"{seconds:.0f} s of audio do not fit on {self.backend.device}: {cause}.")
        self.max_batch_seconds = min(self.max_batch_seconds, seconds / 2)
        logger.warning("Out of memory: batches now hold at most %.0f s of audio.", self.max_batch_seconds)
        half = len(jobs) // 2
        return self.run(jobs[:half]) + self.run(jobs[half:])

    def warm_up(self, max_batch_size: int, max_batch_seconds: float) -> None:
        """Run each shape once, so that no request waits for kernels to be chosen or graphs captured."""
        clip = sample.waveform()
        wanted = [(1, len(clip))]
        if self._placement.fixed_shapes:
            wanted = shapes.warm_up_shapes(max_batch_size, max_batch_seconds)
        for rows, length in wanted:
            if rows == 1 or rows * length <= self.max_batch_seconds * SAMPLE_RATE:
                self.run([Job(np.resize(clip, length))] * rows)

    def padded_seconds(self, samples: Sequence[int]) -> float:
        """The size of the batch that holds clips of these lengths."""
        return math.prod(self._shape(samples)) / SAMPLE_RATE

    def memory_bytes(self) -> int:
        return memory.in_use(self._placement.device)

    def _shape(self, samples: Sequence[int]) -> tuple[int, int]:
        return shapes.padded_shape(samples) if self._placement.fixed_shapes else (len(samples), max(samples))

    def _batches(self, samples: Sequence[int]) -> Iterator[list[int]]:
        batch: list[int] = []
        for index in sorted(range(len(samples)), key=samples.__getitem__):
            seconds = self.padded_seconds([samples[index]] * (len(batch) + 1))
            if batch and (len(batch) == BATCH_SIZE or seconds > min(BATCH_SECONDS, self.max_batch_seconds)):
                yield batch
                batch = []
            batch.append(index)
        if batch:
            yield batch

    def _run(self, jobs: Sequence[Job]) -> list[Result]:
        model = self._model
        frames = [model.encoder.frames(len(job.waveform)) for job in jobs]
        speech = [
            job.transcribe and count > 0 and np.ptp(job.waveform) > SILENCE
            for job, count in zip(jobs, frames, strict=True)
        ]
        rows = [
            index for index, job in enumerate(jobs) if speech[index] or (job.candidates and frames[index])
        ]
        transcripts = [Transcript("", ())] * len(jobs)
        encodings = [torch.empty(0, model.encoder.dim, device=self._placement.device)] * len(jobs)
        if rows:
            encoded = self._encode([jobs[index].waveform for index in rows])
            lengths = [frames[index] if speech[index] else 0 for index in rows]
            heard = self._decode(encoded, lengths, [jobs[index] for index in rows])
            for row, index in enumerate(rows):
                transcripts[index], encodings[index] = heard[row], encoded[row, : frames[index]]
        return [
            Result(transcript, self._score(job, clip))
            for job, transcript, clip in zip(jobs, transcripts, encodings, strict=True)
        ]

    def _score(self, job: Job, encoded: Tensor) -> tuple[Candidate, ...]:
        if not job.candidates:
            return ()
        return scoring.score_candidates(self._model, encoded, job.candidates, len(job.waveform) / SAMPLE_RATE)

    def _encode(self, waveforms: Sequence[Waveform]) -> Tensor:
        """[rows, frames, dim]. Rows that only fill a fixed shape hold silence."""
        samples = [len(waveform) for waveform in waveforms]
        audio = np.zeros(self._shape(samples), np.float32)
        for row, waveform in zip(audio, waveforms, strict=False):
            row[: len(waveform)] = waveform
        samples += samples[:1] * (len(audio) - len(samples))
        encoded: Tensor = self._model.encoder(torch.from_numpy(audio).to(self._placement.device), samples)
        return encoded

    def _decode(self, encoded: Tensor, lengths: list[int], jobs: Sequence[Job]) -> list[Transcript]:
        if not any(lengths):
            return [Transcript("", ())] * len(jobs)
        model, spare = self._model, len(encoded) - len(jobs)
        keywords = [[self.normalize(keyword) for keyword in job.keywords] for job in jobs] + [[]] * spare
        paths = self._search(encoded, lengths + [0] * spare, boost_for(model, keywords, encoded.device))
        return [
            transcript_of(model, path, len(job.waveform) / SAMPLE_RATE)
            for job, path in zip(jobs, paths, strict=False)
        ]


def _waveform(samples: ArrayLike) -> Waveform:
    array = np.asarray(samples)
    if array.ndim != 1 or array.dtype.kind != "f":
        raise InputError(
            f"A waveform is a flat array of floats from -1 to 1, not {array.dtype} of shape {array.shape}. "
            "Pass a list of mono waveforms to transcribe, and one waveform to score."
        )
    if not np.isfinite(array).all():
        raise InputError("The waveform holds samples that are not finite.")
    return array.astype(np.float32, copy=False)


def _texts(name: str, texts: Sequence[str]) -> tuple[str, ...]:
    if isinstance(texts, str):
        raise InputError(f"`{name}` is a list of strings, not one string.")
    texts = tuple(texts)
    if strays := [text for text in texts if not isinstance(text, str)]:
        raise InputError(f"`{name}` is a list of strings, but holds {strays[0]!r:.80}.")
    return texts
