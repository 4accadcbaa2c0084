"""The reference normalisation layers."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from portavox_models.kernels.registry import Kernel


class LayerNorm(Kernel):
    """Normalises over the last axis."""

    kind = "normalization"

    def __init__(self, weight: Tensor, bias: Tensor, eps: float = 1e-5):
        super().__init__()
        self.weight, self.bias, self.eps = nn.Parameter(weight), nn.Parameter(bias), eps

    def magnitudes(self) -> Tensor:
        """Estimate the size of each output from the weights, as a hint for quantising the next layer."""
        return torch.hypot(self.weight.detach(), self.bias.detach())

    def forward(self, x: Tensor) -> Tensor:
        return F.layer_norm(x.to(self.dtype), self.weight.shape, self.weight, self.bias, self.eps)


class ResidualNorm(Kernel):
    """Adds `step` times a module's output to the residual stream, and normalises the sum."""

    kind = "normalization"

    def __init__(self, norm: LayerNorm, step: float):
        super().__init__()
        self.norm, self.step = norm, step

    def forward(self, x: Tensor, update: Tensor) -> tuple[Tensor, Tensor]:
        """Return the sum and the normalised sum. All tensors are [rows, dim]."""
        x = x.add(update, alpha=self.step)
        return x, self.norm.forward(x)


class Silu(Kernel):
    """Applies SiLU after a LayerNorm. It is a kernel so that a fused layer can give the same bits."""

    kind = "normalization"

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(x.to(self.dtype))
