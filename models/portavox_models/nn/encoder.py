"""The interface that every encoder family implements."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from portavox_models.accelerator.placement import Placement
from portavox_models.nn.language_prompt import LanguagePrompt
from portavox_models.nn.packing import Count
from portavox_models.steps import Steps, at_once


class Encoder(nn.Module):
    """Turns a batch of waveforms into frames of features."""

    dim: int  # the size of each output frame
    frame_seconds: float
    window_samples: int | None = None  # if set, every clip is padded to this length, and none may be longer
    language_prompt: LanguagePrompt | None = None  # if set, each frame ends with one, which `dim` includes
    placement = Placement()
    is_accurate_in_int8 = False  # whether INT8 was measured to be as accurate as FP32 for this architecture

    def frames(self, samples: Count) -> Count:
        """Return how many frames a clip of this length gives, which is 0 if it is too short for one."""
        raise NotImplementedError

    def audio_frames(self, seconds: float) -> int:
        """Return how many frames these seconds of audio reach into, without any padding."""
        return math.ceil(seconds / self.frame_seconds)

    def max_elements(self, samples: int) -> int:
        """Return the size of the largest intermediate tensor for one clip of this length, in elements."""
        raise NotImplementedError

    def exercise_kernels(self, sample: Tensor) -> Tensor:
        """Call any kernels that `forward` does not, for the self-test. Return what they compute."""
        return torch.empty(0)

    def forward(self, audio: Tensor, samples: Tensor | Sequence[int]) -> Tensor:
        """Encode zero-padded FP32 audio: [batch, samples] -> [batch, frames(audio.shape[1]), dim].

        Every clip is long enough for one frame. Frames past a clip's end are finite and mean nothing.
        With fixed shapes the host never reads `samples`, so one graph serves clips of any length.
        """
        return at_once(self.encode(audio, torch.as_tensor(samples).to(audio.device)))

    def encode(self, audio: Tensor, samples: Tensor) -> Steps[Tensor]:
        """Compute `forward` as a generator that yields after about each layer, so that it can be paused."""
        raise NotImplementedError
