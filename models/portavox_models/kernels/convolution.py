"""The reference convolutions. Their tensors have channels last, as in the linear layers around them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from portavox_models.kernels.activations import Activation, activate
from portavox_models.kernels.registry import Kernel, trainable

Pair = tuple[int, int]

# Wider padding is added to the input instead. oneDNN would compile code for each frame that touches the
# padding, and again for each length of clip.
MAX_IMPLICIT_PADDING_FRAMES = 16


class Conv2d(Kernel):
    """Convolves [batch, height, width, in] to [batch, height, width, out].

    `weight` is [out, in / groups, height, width].
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        stride: Pair = (1, 1),
        padding: Pair = (0, 0),
        dilation: Pair = (1, 1),
        groups: int = 1,
        activation: Activation | None = None,
    ):
        super().__init__()
        self.kind = "depthwise_convolution" if groups > 1 and weight.shape[1] == 1 else "convolution"
        self.weight, self.bias = nn.Parameter(weight), trainable(bias)
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups
        self.activation, self.fan_in = activation, weight.shape[1:].numel()

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype).permute(0, 3, 1, 2)
        x = F.conv2d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)
        return activate(x, self.activation).permute(0, 2, 3, 1)


class Conv1d(Kernel):
    """Convolves over time, as a `Conv2d` of height 1.

    `weight` is [out, in / groups, width]. `padding` is one number of frames, or a pair: before and after.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        stride: int = 1,
        padding: int | Pair = 0,
        dilation: int = 1,
        groups: int = 1,
        activation: Activation | None = None,
    ):
        super().__init__()
        before, after = (padding, padding) if isinstance(padding, int) else padding
        implicit = before if before == after <= MAX_IMPLICIT_PADDING_FRAMES else 0
        self.padding = before, after
        self.explicit_padding = before - implicit, after - implicit
        self.conv2d = Conv2d(
            weight.unsqueeze(2),
            bias,
            stride=(1, stride),
            padding=(0, implicit),
            dilation=(1, dilation),
            groups=groups,
            activation=activation,
        )
        self.kind, self.fan_in = self.conv2d.kind, self.conv2d.fan_in

    def forward(self, x: Tensor, clip_rows: Sequence[int] | None = None) -> Tensor:
        """Convolve [batch, frames, in], or clips packed as [rows, in] if `clip_rows` gives their lengths."""
        if clip_rows is None:
            return self._convolve(x)
        if len(set(clip_rows)) == 1:
            return self._convolve(x.unflatten(0, (len(clip_rows), -1))).flatten(0, 1)
        return torch.cat([self._convolve(clip[None])[0] for clip in x.split(list(clip_rows))])

    def _convolve(self, x: Tensor) -> Tensor:
        if any(self.explicit_padding):
            x = F.pad(x, (0, 0, *self.explicit_padding))
        return self.conv2d.forward(x.unsqueeze(1)).squeeze(1)


class WideConv(Conv1d):
    """A `Conv1d` with many taps, as in Jasper. Only such layers may run as spectral convolutions."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        stride: int = 1,
        padding: int = 0,
        dilation: int = 1,
        activation: Activation | None = None,
    ):
        super().__init__(
            weight, bias, stride=stride, padding=padding, dilation=dilation, activation=activation
        )
        self.outputs, self.inputs, self.width = weight.shape
        self.stride, self.dilation = stride, dilation

    @property
    def is_centred(self) -> bool:
        """Whether each input frame gives one output frame, from equally many taps on both sides of it."""
        if self.stride != 1 or self.width == 1 or self.width % 2 == 0:
            return False
        return self.padding[0] == self.dilation * (self.width // 2)


class GatedConv(Kernel):
    """The middle of a Conformer's convolution module: GLU, a depthwise convolution and an optional SiLU.

    `weight` is [channels, 1, width], of which `left` taps fall on earlier frames.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, left: int, silu: bool):
        super().__init__()
        channels, _, width = weight.shape
        self.left, self.silu = left, silu
        self.conv1d = Conv1d(
            weight,
            bias,
            padding=(left, width - 1 - left),
            groups=channels,
            activation="silu" if silu else None,
        )
        self.kind, self.fan_in = self.conv1d.kind, self.conv1d.fan_in

    def forward(
        self, x: Tensor, clip_rows: Sequence[int] | None = None, valid: Tensor | None = None
    ) -> Tensor:
        """Gate and convolve `x`, which has twice the channels. `valid` is [batch, frames]."""
        return self.conv1d.forward(zero_padding(F.glu(x.to(self.dtype)), valid), clip_rows)


def zero_padding(x: Tensor, valid: Tensor | None) -> Tensor:
    """Set the frames that are not `valid` to zero, so that a convolution reads nothing from them."""
    if valid is None:
        return x
    return torch.where(valid.reshape(*x.shape[:-1], 1), x, 0)
