"""Computes log-mel features as NeMo does, always in FP32."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from portavox_models.accelerator.placement import full_precision
from portavox_models.errors import CheckpointError
from portavox_models.kernels.mel import MelSpectrum
from portavox_models.nn.packing import Count, at_least_zero, valid_frames
from portavox_models.nn.weights import Weights
from portavox_models.results import SAMPLE_RATE

STD_EPS = 1e-5
# Slaney's mel scale is linear up to the knee, and logarithmic above it.
KNEE_HZ, KNEE_MEL, LOG_STEP = 1000.0, 15.0, math.log(6.4) / 27


@dataclass(frozen=True)
class MelConfig:
    """Options of the mel features, with sizes in samples. `log_guard` is added, or with `clamp` a floor."""

    mels: int
    window: int = 400
    hop: int = 160
    n_fft: int = 512
    preemphasis: float = 0.97
    normalize: Literal["per_feature", "all_features"] | None = "per_feature"
    power: float = 2.0
    log: bool = True
    log_guard: float = 2**-24
    clamp: bool = False


def mel_filters(mels: int, n_fft: int) -> Tensor:
    """Return [mels, n_fft / 2 + 1] triangular filters of equal area, on Slaney's scale up to 8 kHz."""
    nyquist = SAMPLE_RATE / 2
    scale = torch.linspace(
        0, KNEE_MEL + math.log(nyquist / KNEE_HZ) / LOG_STEP, mels + 2, dtype=torch.float64
    )
    corners = KNEE_HZ * torch.where(scale < KNEE_MEL, scale / KNEE_MEL, ((scale - KNEE_MEL) * LOG_STEP).exp())
    low, peak, high = corners[:-2, None], corners[1:-1, None], corners[2:, None]
    hertz = torch.linspace(0, nyquist, n_fft // 2 + 1, dtype=torch.float64)
    triangles = torch.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).clamp(min=0)
    return (triangles * 2 / (high - low)).float()


class MelFeatures(nn.Module):
    """Turns audio into normalised log-mel features. It has nothing to train."""

    def __init__(self, config: MelConfig, weights: Weights):
        """Use the window and filters in `weights` if the checkpoint stores them, and else compute them."""
        super().__init__()
        if config.window > config.n_fft:
            raise CheckpointError(f"A window of {config.window} samples exceeds n_fft, {config.n_fft}.")
        self.config, stored = config, weights / "preprocessor.featurizer"
        window = torch.hann_window(config.window, periodic=False)
        filters = mel_filters(config.mels, config.n_fft)
        if "window" in stored:
            window = stored.take("window", *window.shape)
        if "fb" in stored:
            filters = stored.take("fb", 1, *filters.shape)[0]
        padding = config.n_fft - config.window
        window = F.pad(window, (padding // 2, padding - padding // 2))
        self.spectrum = MelSpectrum(
            window, filters.T.contiguous(), config.hop, config.preemphasis, config.power
        )

    def frames(self, samples: Count) -> Count:
        return at_least_zero(samples - self.config.n_fft % 2) // self.config.hop

    def max_elements(self, samples: int) -> int:
        return (self.frames(samples) + 1) * (self.config.n_fft + 2)

    def forward(self, audio: Tensor, samples: Tensor) -> Tensor:
        """[batch, samples] -> [batch, frames, mels], with zeros past each clip's end."""
        with full_precision(audio.device):
            x = self._log_mel(audio, samples)
            valid = valid_frames(self.frames(samples), x.shape[1])[..., None]
            return x * valid if self.config.normalize is None else self._normalize(x, valid.expand_as(x))

    def _log_mel(self, audio: Tensor, samples: Tensor) -> Tensor:
        config = self.config
        x: Tensor = self.spectrum(audio, samples, self.frames(audio.shape[1]))
        if not config.log:
            return x
        return (x.clamp(min=config.log_guard) if config.clamp else x + config.log_guard).log()

    def _normalize(self, x: Tensor, valid: Tensor) -> Tensor:
        axes = (1,) if self.config.normalize == "per_feature" else (1, 2)
        count = valid.sum(axes, keepdim=True)
        x = (x - (x * valid).sum(axes, keepdim=True) / count) * valid
        variance = x.square().sum(axes, keepdim=True) / (count - 1).clamp(min=1)
        return x / (variance.sqrt() + STD_EPS)
