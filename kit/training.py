"""Checks the gradient of `portavox adapt` against the CPU's, and times its training step at full size."""

import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from kit.context import Context, Finding, attempt, finding_from
from kit.state import TOKENS_PER_SECOND
from kit.weights import PARAKEET_SIZES
from portavox_models import Recognizer, checkpoints
from portavox_models.accelerator import memory, runtime
from portavox_models.accelerator.placement import Placement
from portavox_models.runtime.selftest import validation
from portavox_models.runtime.selftest.checks import snr_db
from portavox_models.starter import sample
from portavox_models.training.adaptation import (
    BATCH_SECONDS,
    REPLAY_CLIPS_PER_STEP,
    Adaptation,
    BottomLayers,
    Example,
    LabelledClip,
)

MIN_GRADIENT_SNR_DB = 12.0
FRAMES_PER_SECOND = 12.5
REPLAY_CLIP_SECONDS = 3
WARM_UP_STEPS, TIMED_STEPS = 2, 5


def time_steps(context: Context) -> Iterator[Finding]:
    device = runtime.open_device(context.device, tf32=False).device
    placement = validation.requested_placement(device, "auto", "auto")
    yield attempt(_time_steps, f"parakeet {placement.precision}", context, placement)
    yield attempt(_compare_gradients, "gradient", context, placement)


def _time_steps(name: str, context: Context, placement: Placement) -> Finding:
    """Train all layers on one batch of random frames and tokens, whose loss must then fall."""
    torch.manual_seed(0)
    _, dim, _, _, vocabulary_size = PARAKEET_SIZES[context.size_name]

    def examples(kind: str, count: int, seconds: int) -> Iterator[Example]:
        frames, tokens = int(seconds * FRAMES_PER_SECOND), int(seconds * TOKENS_PER_SECOND["parakeet"])
        for index in range(count):
            path = context.work / f"{kind}-{index}.safetensors"
            save_file({"frames": torch.randn(frames, dim)}, path)
            yield Example(path, frames, torch.randint(vocabulary_size, (tokens,)).tolist())

    seconds = context.size.clip_seconds
    training = list(examples("training", int(BATCH_SECONDS // seconds), seconds))
    replayed = list(examples("replay", REPLAY_CLIPS_PER_STEP, REPLAY_CLIP_SECONDS))
    adaptation = Adaptation(
        checkpoints.find(context.work / "parakeet"), "auto", placement, 0, training, replayed
    )
    trainer, batch = adaptation.trainer(validate=float), adaptation.batches_of(0)[0]
    losses, durations = [], []
    for _ in range(WARM_UP_STEPS + TIMED_STEPS):
        start = time.perf_counter()
        losses.append(trainer.step(batch))  # which waits for the device
        durations.append(time.perf_counter() - start)
    step_seconds = statistics.median(durations[WARM_UP_STEPS:])
    return finding_from(
        name,
        [] if losses[-1] < losses[0] else ["The loss did not fall."],
        {"losses": losses, "seconds": durations},
        step_ms=1000 * step_seconds,
        rtfx=len(batch.examples) * seconds / step_seconds,
        gigabytes=memory.in_use(placement.device) / 1e9,
    )


def _compare_gradients(name: str, context: Context, placement: Placement) -> Finding:
    """Compare a tiny model's gradient on the device with that in FP32 on the CPU."""
    model = context.data / "nemo/fastconformer_tdt.nemo"
    served = Recognizer.load(model, device=context.device).runner.model
    bottom = BottomLayers(served, None, context.work / "tiny-frames")
    text, waveform = sample.PATH.with_suffix(".txt").read_text().strip(), sample.waveform()
    clips = [LabelledClip(str(cut), text, waveform[cut:].copy) for cut in (0, 2000, 5000)]
    examples = [example for clip in clips if (example := bottom.example(clip))]
    found, expected = (_gradient(model, each, bottom.count, examples) for each in (placement, Placement()))
    ratio = snr_db(found, expected)
    problems = [] if ratio >= MIN_GRADIENT_SNR_DB else [f"Below {MIN_GRADIENT_SNR_DB:g} dB."]
    return finding_from(name, problems, snr_db=ratio)


def _gradient(model: Path, placement: Placement, first_layer: int, examples: Sequence[Example]) -> Tensor:
    adaptation = Adaptation(checkpoints.find(model), "auto", placement, first_layer, examples, examples)
    gradients = torch.autograd.grad(adaptation.loss(adaptation.batches_of(0)[0]), adaptation.parameters())
    return torch.cat([gradient.flatten() for gradient in gradients]).cpu()
