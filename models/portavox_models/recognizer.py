"""The front door: waveforms in, transcripts and scores out."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from portavox_models import checkpoints
from portavox_models.accelerator import detection, memory, shapes, transfer
from portavox_models.accelerator.placement import Convolution
from portavox_models.errors import CheckpointError, InputError
from portavox_models.keywords.keyword_list import KeywordList
from portavox_models.results import MOST_CHANNELS, SAMPLE_RATE, Candidate, Style, Transcript, Waveform
from portavox_models.runtime.batch import Batch, Outputs
from portavox_models.runtime.runner import Runner
from portavox_models.runtime.selftest import startup
from portavox_models.scoring import scorer as scoring
from portavox_models.starter import sample
from portavox_models.steps import Steps
from portavox_models.tasks import (
    ResultType,
    Score,
    Task,
    Transcribe,
)

BATCH_SIZE = 8  # for `transcribe` on a CPU; a server forms its own batches
BATCH_SECONDS = 240.0
MOST_KEYWORD_LANGUAGES = 4  # each one reads every number, and loads a list of words

_USAGE = (
    "Pass a list of mono waveforms at 16 kHz to transcribe, and one waveform to score. "
    "For a file, or an array of any rate and channels, use portavox.Transcriber."
)


class Recognizer:
    """One model on one device. Load it and run it on one thread."""

    _start: Callable[[], Runner]  # from the files that were found at first

    def __init__(self, name: str, runner: Runner, speaker_model: str | Path | None = None):
        self.name = name
        self._adopt(runner, speaker_model)
        self.languages, self.loss_type = runner.model.languages, runner.model.head.loss_type
        self.capabilities = runner.capabilities
        self.vocabulary = runner.model.vocabulary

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
        speaker_model: str | Path | None = None,
    ) -> "Recognizer":
        """`model` is a `.nemo` file, a folder, a Hugging Face id, `parakeet`, `jasper` or `starter`."""
        detection.choose(device)  # a wrong device should not cost a download
        checkpoint = checkpoints.find(model)
        fingerprint = checkpoint.fingerprint

        def start() -> Runner:
            with transfer.LOAD_LOCK:
                placed = startup.start(
                    partial(checkpoint.build, decoder),
                    fingerprint,
                    sample.waveform(),
                    device=device,
                    precision=precision,
                    convolution=convolution,
                    tf32=tf32,
                    graphs=graphs,
                    force_precision=force_precision,
                )
            return Runner(*placed)

        recognizer = cls(checkpoint.name, start(), speaker_model)
        digest = checkpoint.content_digest  # only now, since loading may have repaired a cached file

        def restart() -> Runner:
            if checkpoint.content_digest != digest:
                raise CheckpointError(f"The files of {checkpoint.name} have changed. Restart to use them.")
            return start()

        recognizer._start = restart
        return recognizer

    def unload(self) -> None:
        """Give the weights' memory back. Until `reload` the model can be described, but not used."""
        self.runner.close()
        memory.return_to_system(self.runner.placement.device)

    def reload(self) -> None:
        """It downloads nothing, and may run on a thread of its own beside other models' batches."""
        runner = self._start()
        runner.max_batch_seconds = self.max_batch_seconds
        self._adopt(runner, self.speaker_embedder.file)

    def transcribe(self, waveforms: Sequence[ArrayLike], keywords: Sequence[str] = ()) -> list[Transcript]:
        """One transcript for each 16 kHz mono waveform, in order. `keywords` are favoured in all of them."""
        _refuse_one_recording(waveforms)
        if (compiled := self.compile_keywords(keywords)) and compiled.skipped:
            warnings.warn(compiled.complaint, stacklevel=2)
        jobs = [Transcribe(_waveform(waveform), compiled) for waveform in waveforms]
        order = sorted(range(len(jobs)), key=lambda index: len(jobs[index].waveform))
        results = chain.from_iterable(self.runner.run_all(self._batches([jobs[index] for index in order])))
        by_index = dict(zip(order, results, strict=True))
        return [by_index[index].transcript for index in range(len(jobs))]

    def score(
        self, waveform: ArrayLike, texts: Sequence[str], style: Style = "exact"
    ) -> tuple[Candidate, ...]:
        """How likely each text is for this waveform, and when its words were said."""
        if style not in get_args(Style):
            raise InputError(f"`style` is 'exact' or 'ignore', not {style!r}.")
        job = Score(_waveform(waveform), _texts("texts", texts), style)
        scoring.check_limits(job.texts, len(job.waveform) / SAMPLE_RATE)
        return self.run([job])[0].candidates

    def normalize(self, text: str, style: Style = "exact") -> str:
        """`text` as the model would spell it. Safe on any thread."""
        return scoring.normalized_in(self.runner.model, text, style)

    def compile_keywords(
        self, keywords: Sequence[str], prompt: str = "", languages: Sequence[str] = ()
    ) -> KeywordList | None:
        """For a job's options. Safe on any thread, and too slow for an event loop or the device's."""
        given = _texts("keywords", keywords)
        read_in = list(dict.fromkeys(["en", *languages]))[:MOST_KEYWORD_LANGUAGES]  # jargon is often English
        return self.runner.compile_keywords(given, prompt, read_in) if given or prompt else None

    def run(self, jobs: Sequence[Task[ResultType]]) -> list[ResultType]:
        """Run one batch, or its halves if it does not fit in memory."""
        return self.runner.run(jobs)

    def prepare(self, jobs: Sequence[Task[Any]]) -> Batch:
        """The first third of `run`: pad the clips and start their upload. Safe on any thread."""
        return self.runner.prepare(jobs)

    def compute(self, batch: Batch) -> Outputs:
        """The second, and the only one that needs the device's thread or raises the device's errors."""
        return self.runner.compute(batch)

    def compute_in_steps(self, batch: Batch) -> Steps[Outputs]:
        """As `compute`. Other batches may be computed between two steps."""
        return self.runner.compute_in_steps(batch)

    def finish(self, outputs: Outputs) -> list[Any]:
        """The last: build the words. Safe on any thread, however many batches were computed since."""
        return self.runner.finish(outputs)

    def warm_up(self, max_batch_size: int, max_batch_seconds: float) -> None:
        """Run each shape once, so that no request waits for kernels to be chosen or graphs captured."""
        self.runner.warm_up(sample.waveform(), max_batch_size, max_batch_seconds)

    def usual_entropy(self) -> float:
        """Its mean on the sample, which is clear English. It depends on the head and the vocabulary."""
        [result] = self.run([Transcribe(sample.waveform(), with_entropies=True)])
        return float(np.mean(result.entropies or [0]))

    def padded_seconds(self, samples: Sequence[int]) -> float:
        """The size of the batch that holds clips of these lengths."""
        return self.runner.padded_seconds(samples)

    @property
    def max_batch_seconds(self) -> float:
        return self.runner.max_batch_seconds

    def memory_bytes(self) -> int:
        return memory.in_use(self.runner.placement.device)

    def _adopt(self, runner: Runner, speaker_model: str | Path | None) -> None:
        self.runner, self.speaker_embedder = runner, runner.speaker_embedder
        self.speaker_embedder.file = speaker_model
        self.report = self.backend = runner.report  # `backend` is its released name

    def _batches(self, jobs: Sequence[Transcribe]) -> Iterator[list[Transcribe]]:
        """Jobs come shortest first, so each one sets the padded length of the batch that it joins."""
        most_clips, most_seconds = BATCH_SIZE, BATCH_SECONDS
        if self.runner.placement.fixed_shapes:
            most_clips, most_seconds = shapes.batch_limits(self.report)
        batch: list[Transcribe] = []
        for job in jobs:
            seconds = self.padded_seconds([len(job.waveform)] * (len(batch) + 1))
            if batch and (len(batch) == most_clips or seconds > min(most_seconds, self.max_batch_seconds)):
                yield batch
                batch = []
            batch.append(job)
        if batch:
            yield batch


def _refuse_one_recording(waveforms: object) -> None:
    """A batch as [clips, samples] passes. A flat array fails later, as its items are no waveforms."""
    if isinstance(waveforms, str | bytes | os.PathLike):
        raise InputError(f"A recognizer reads no files. {_USAGE}")
    shape = tuple(getattr(waveforms, "shape", ()))
    if len(shape) == 2 and shape[1] <= MOST_CHANNELS:
        raise InputError(f"An array of shape {shape} is one recording, as [frames, channels]. {_USAGE}")


def _waveform(samples: ArrayLike) -> Waveform:
    array = np.asarray(samples)
    if array.ndim != 1 or array.dtype.kind != "f":
        found = f"{array.dtype} of shape {array.shape}" if array.ndim else f"one {type(samples).__name__}"
        raise InputError(f"A waveform is a flat array of floats from -1 to 1, not {found}. {_USAGE}")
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
