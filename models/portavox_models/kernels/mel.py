"""The reference mel spectrum."""

import torch
from torch import Tensor
from torch.nn import functional as F

from portavox_models.kernels.registry import Kernel


class MelSpectrum(Kernel):
    """Applies pre-emphasis, a centred short-time Fourier transform and mel filters, always in FP32.

    `window` is [n_fft], and `filters` [n_fft / 2 + 1, mels]. They weigh each bin's magnitude to the `power`.
    """

    kind = "convolution"
    always_fp32 = True
    window: Tensor
    filters: Tensor

    def __init__(self, window: Tensor, filters: Tensor, hop: int, preemphasis: float, power: float):
        super().__init__()
        self.register_buffer("window", window)
        self.register_buffer("filters", filters)
        self.hop, self.preemphasis, self.power = hop, preemphasis, power

    def forward(self, audio: Tensor, samples: Tensor, frames: int) -> Tensor:
        """[batch, samples] -> [batch, frames, mels]. `samples` has the length of each clip."""
        audio, n_fft = audio.float(), len(self.window)
        audio = audio - self.preemphasis * F.pad(audio[:, :-1], (1, 0))
        # Zero the padding again, because pre-emphasis leaks each clip's last sample into it.
        audio = audio * (torch.arange(audio.shape[1], device=audio.device) < samples[:, None])
        windows = F.pad(audio, (n_fft // 2,) * 2).unfold(1, n_fft, self.hop)
        spectrum = torch.view_as_real(torch.fft.rfft(windows[:, :frames] * self.window)).square()
        return (spectrum[..., 0] + spectrum[..., 1]).pow(self.power / 2) @ self.filters
