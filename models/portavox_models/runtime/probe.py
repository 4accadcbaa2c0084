"""The canary's task, which runs a short clip in a batch of any shape and returns its frames and tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from portavox_models.accelerator import transfer
from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.nn.model import Model
from portavox_models.results import Frames
from portavox_models.runtime.batch import Clip
from portavox_models.runtime.handlers import FramesOf, Handler, Hypotheses, PendingResult
from portavox_models.steps import Steps
from portavox_models.tasks import Task


@dataclass(frozen=True, slots=True)
class ProbeResult:
    """What the encoder and the decoder computed for a clip."""

    frames: Frames
    hypothesis: Hypothesis


@dataclass(frozen=True, slots=True)
class Probe(Task[ProbeResult]):
    """Encode and decode the start of the waveform. The rest is padding, which sets the batch's length."""

    samples: int


class ProbeHandler(Handler):
    """Copies a clip's frames to the host."""

    task_type = Probe

    def __init__(self, model: Model):
        self._model = model

    def prepare(self, task: Probe) -> Clip:
        return Clip(task, self._model.encoder.frames(task.samples), is_decoded=True, samples=task.samples)

    def compute(
        self, clips: Sequence[Clip], frames_of: FramesOf, hypotheses: Hypotheses
    ) -> Steps[list[PendingResult]]:
        yield from ()  # this is too short to need a pause
        wait_for_frames = transfer.fetch(*(frames_of(clip).float() for clip in clips))

        def result(index: int) -> ProbeResult:
            return ProbeResult(wait_for_frames()[index], hypotheses.plain(clips[index]))

        return [partial(result, index) for index in range(len(clips))]
