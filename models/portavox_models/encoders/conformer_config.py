"""The shape of a Conformer, as a checkpoint describes it."""

from dataclasses import dataclass
from typing import Literal

from portavox_models.encoders.features import MelConfig


@dataclass(frozen=True)
class ConformerConfig:
    features: MelConfig
    layers: int
    dim: int
    heads: int
    feed_forward: int
    subsampling: Literal["striding", "dw_striding"]
    subsampling_factor: int
    subsampling_channels: int
    causal_subsampling: bool = False
    conv_kernel: int = 31
    conv_left: int | None = None  # how many earlier frames the convolution sees; None centres it
    conv_norm: Literal["batch_norm", "layer_norm"] = "batch_norm"
    context: tuple[int, int] = (-1, -1)  # how far attention sees to the left and right; -1 is unlimited
    chunked: bool = False  # attention sees whole chunks of `context[1] + 1` frames
    global_tokens: int = 0  # frames that see, and are seen by, all others whatever the context
    global_spacing: int = 1
    xscaling: bool = True
    bias: bool = True
    out_dim: int | None = None

    def hubs(self, frames: int) -> range:
        """The global tokens of a clip."""
        return range(0, min(frames, self.global_tokens * self.global_spacing), self.global_spacing)
