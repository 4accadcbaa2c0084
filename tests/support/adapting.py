"""Sets up the adaptation of a tiny model, on any device."""

import numpy as np
import soxr

from portavox_models import checkpoints
from portavox_models.training.adaptation import Adaptation, BottomLayers, LabelledClip, training_placement
from support import clips


def faster(audio, factor=1.1):
    """Return speech that the tiny models, which know only six clips by heart, no longer transcribe well."""
    return soxr.resample(audio, 16_000 * factor, 16_000).astype(np.float32)


def examples_for(recognizer, folder, top_layers=None):
    """Return the bottom layers, examples of three clips at a higher speed, and three clips to replay."""
    bottom = BottomLayers(recognizer.runner.model, top_layers, folder)
    labelled = [
        LabelledClip(clip["file"], recognizer.normalize(clip["written"]), faster(clip["audio"], factor).copy)
        for clip, factor in zip(clips(), [1.1] * 3 + [1] * 3, strict=True)
    ]
    examples = list(map(bottom.example, labelled))
    return bottom, examples[:3], examples[3:]


def adaptation_for(model, decoder, recognizer, folder, top_layers=None):
    bottom, training, replayed = examples_for(recognizer, folder, top_layers)
    placement = training_placement(recognizer.runner.placement, recognizer.report.native_bf16)
    return Adaptation(checkpoints.find(model), decoder, placement, bottom.count, training, replayed), training
