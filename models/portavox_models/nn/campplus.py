"""CAM++ (Wang et al., 2023), the speaker embedding model, as 3D-Speaker trains it. It is for inference only.

A batch is one row of runs, each a stretch of continuous speech, laid end to end. The gaps between runs are
kept at zero, as each run's own padding would be, so no run affects another and little padding is computed.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from portavox_models.kernels.activations import Activation
from portavox_models.kernels.convolution import Conv1d, Conv2d
from portavox_models.kernels.linear import Linear
from portavox_models.nn.weights import Weights, fold_batch_norm
from portavox_models.results import SAMPLE_RATE

WINDOW_SAMPLES, HOP_SAMPLES, N_FFT, MELS = 400, 160, 512, 80
FRAME_SAMPLES = 2 * HOP_SAMPLES  # the unit of spans: the first layer over time halves the frame rate
GAP_FRAMES = 2  # the padding between runs, which is the furthest that any convolution reaches
SEGMENT_FRAMES = 100  # the length of the segments over which context-aware masking pools
EPS = 1e-5

_PLANES, _BOTTLENECK, _GROWTH = 32, 128, 32
_BLOCKS = (12, 1), (24, 2), (16, 2)  # layers, and their dilation


class CamPlusPlus(nn.Module):
    """Computes speaker embeddings for spans of packed speech."""

    def __init__(self, weights: Weights):
        super().__init__()
        self.features, self.front = Filterbank(), FrontEnd(weights / "head")
        layers, width = weights / "xvector", _BOTTLENECK
        weight = (layers / "tdnn").take("linear.weight", width, _PLANES * MELS // 8, 5)
        weight = weight.unflatten(1, (_PLANES, -1)).transpose(1, 2).flatten(1, 2)  # planes come last here
        weight, bias = fold_batch_norm(weight, None, layers / "tdnn.nonlinear.batchnorm", EPS)
        self.halve = Conv1d(weight, bias, stride=2, padding=2, activation="relu")
        self.blocks = nn.ModuleList()
        for number, (depth, dilation) in enumerate(_BLOCKS, 1):
            own, transit = layers / f"block{number}", layers / f"transit{number}"
            self.blocks.append(DenseBlock(own, transit, width, depth, dilation))
            width = (width + depth * _GROWTH) // 2
        self.norm = NormRelu(layers / "out_nonlinear", width)
        weight = layers.take("dense.linear.weight", -1, 2 * width, 1)
        scale, shift = _standardizing(layers / "dense.nonlinear.batchnorm", len(weight))
        self.embed = _pointwise(weight * scale[:, None, None], shift)
        self.embed.always_fp32 = True  # it subtracts a large offset from its inputs, which 16 bits would blur
        weights.check_all_taken()

    def forward(self, audio: Tensor, segments: Tensor, spans: Tensor) -> Tensor:
        """Embed each (start, end) of `spans`: [frames * FRAME_SAMPLES] -> unit vectors of [spans, dim].

        `segments` cover the runs. Each row is a segment's start and end, then its run's. Spare rows are 0.
        """
        frames = len(audio) // FRAME_SAMPLES
        members = _within(segments[:, :2], frames).T
        valid = members.sum(1, keepdim=True)
        of_runs = _averaging(segments[:, 2:], frames)

        mels = self.features(audio).unflatten(0, (frames, 2))
        mels = (mels - (members @ (of_runs @ mels.mean(1)))[:, None]) * valid[..., None]
        x = self.front(mels.flatten(0, 1), valid[:, None].expand(-1, 2, 1).reshape(-1, 1, 1))
        x = self.halve(x[None])[0]
        context = of_runs + _averaging(segments[:, :2], frames)
        for block in self.blocks:
            x = block(x, valid, context, members)

        x, pooling = self.norm(x), _averaging(spans, frames)
        mean, count = pooling @ x, (spans[:, 1:] - spans[:, :1]).clamp(min=2)
        variance = (pooling @ x.square() - mean.square()).clamp(min=0) * count / (count - 1)
        return F.normalize(self.embed(torch.cat([mean, variance.sqrt()], 1)))


class Filterbank(nn.Module):
    """Kaldi's log-mel filterbank, with its defaults and no dither."""

    window: Tensor
    filters: Tensor

    def __init__(self) -> None:
        super().__init__()
        low, high = _mel(torch.tensor([20.0, SAMPLE_RATE / 2])).tolist()
        peaks, step = torch.linspace(low, high, MELS + 2)[1:-1], (high - low) / (MELS + 1)
        bins = _mel(torch.linspace(0, SAMPLE_RATE / 2, N_FFT // 2 + 1))
        self.register_buffer("filters", (1 - (bins[:, None] - peaks).abs() / step).clamp(min=0))
        self.register_buffer("window", torch.hann_window(WINDOW_SAMPLES, periodic=False) ** 0.85)

    def forward(self, audio: Tensor) -> Tensor:
        """[samples] -> [samples / HOP_SAMPLES, MELS]."""
        x = F.pad(audio, (0, WINDOW_SAMPLES - HOP_SAMPLES)).unfold(0, WINDOW_SAMPLES, HOP_SAMPLES)
        x = x - x.mean(1, keepdim=True)
        x = x - 0.97 * torch.cat([x[:, :1], x[:, :-1]], 1)
        spectrum = torch.view_as_real(torch.fft.rfft(x * self.window, N_FFT)).square()
        energies = (spectrum[..., 0] + spectrum[..., 1]) @ self.filters
        return energies.clamp(min=torch.finfo(torch.float32).eps).log()


class FrontEnd(nn.Module):
    """A small ResNet over time and frequency, which keeps an eighth of the bands."""

    def __init__(self, weights: Weights):
        super().__init__()
        self.first = _conv2d(weights, "conv1", "bn1", inputs=1, activation="relu")
        blocks = [(weights / f"layer{layer}" / block, block == 0) for layer in (1, 2) for block in (0, 1)]
        self.blocks = nn.ModuleList(ResidualBlock(*block) for block in blocks)
        self.last = _conv2d(weights, "conv2", "bn2", stride=2, activation="relu")

    def forward(self, mels: Tensor, valid: Tensor) -> Tensor:
        """[time, MELS] -> [time, bands * planes]."""
        x = self.first(mels[None, ..., None])
        x = x.mul_(valid := valid.to(x.dtype))
        for block in self.blocks:
            x = block(x, valid)
        out: Tensor = self.last(x).mul_(valid)
        return out[0].flatten(1)


class ResidualBlock(nn.Module):
    def __init__(self, weights: Weights, halves: bool):
        super().__init__()
        self.first = _conv2d(weights, "conv1", "bn1", stride=2 if halves else 1, activation="relu")
        self.second = _conv2d(weights, "conv2", "bn2")
        self.shortcut = _conv2d(weights / "shortcut", "0", "1", size=1, stride=2) if halves else nn.Identity()

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:
        out: Tensor = self.second(self.first(x).mul_(valid))
        return out.add_(self.shortcut(x)).relu_().mul_(valid)


class DenseBlock(nn.Module):
    """A DenseNet block: each layer reads all earlier outputs, and a transit layer then halves the width."""

    def __init__(self, weights: Weights, transit: Weights, inputs: int, depth: int, dilation: int):
        super().__init__()
        self.widths = range(inputs, (width := inputs + depth * _GROWTH), _GROWTH)
        self.layers = nn.ModuleList(
            MaskedLayer(weights / f"tdnnd{number}", seen, dilation)
            for number, seen in enumerate(self.widths, 1)
        )
        self.norm = NormRelu(transit / "nonlinear", width)
        self.transit = _pointwise(transit.take("linear.weight", width // 2, width, 1))

    def forward(self, x: Tensor, valid: Tensor, context: Tensor, members: Tensor) -> Tensor:
        x = F.pad(x.float(), (0, self.widths.stop - self.widths.start))
        for seen, layer in zip(self.widths, self.layers, strict=True):
            x[:, seen : seen + _GROWTH] = layer(x[:, :seen], valid, context, members)
        out: Tensor = self.transit(self.norm(x))
        return out


class MaskedLayer(nn.Module):
    """Context-aware masking: a convolution, gated by the mean of its segment and of its run."""

    def __init__(self, weights: Weights, inputs: int, dilation: int):
        super().__init__()
        self.norm = NormRelu(weights / "nonlinear1", inputs)
        weight = weights.take("linear1.weight", _BOTTLENECK, inputs, 1)
        self.narrow = _pointwise(
            *fold_batch_norm(weight, None, weights / "nonlinear2.batchnorm", EPS), "relu"
        )
        take, hidden = (weights / "cam_layer").take, _BOTTLENECK // 2
        local = take("linear_local.weight", _GROWTH, _BOTTLENECK, 3)
        self.local = Conv1d(local, padding=dilation, dilation=dilation)
        self.gate = nn.Sequential(
            _pointwise(take("linear1.weight", hidden, _BOTTLENECK, 1), take("linear1.bias", hidden), "relu"),
            _pointwise(take("linear2.weight", _GROWTH, hidden, 1), take("linear2.bias", _GROWTH)),
        )

    def forward(self, x: Tensor, valid: Tensor, context: Tensor, members: Tensor) -> Tensor:
        x = self.narrow(self.norm(x)) * valid
        gates = self.gate(context @ x).float().sigmoid()
        out: Tensor = self.local(x[None])[0] * (members @ gates)
        return out


class NormRelu(nn.Module):
    """Applies BatchNorm and ReLU. The ReLU keeps this norm from being folded into the layer after it."""

    scale: Tensor
    shift: Tensor

    def __init__(self, weights: Weights, width: int):
        super().__init__()
        scale, shift = fold_batch_norm(torch.ones(width, 1, 1), None, weights / "batchnorm", EPS)
        self.register_buffer("scale", scale.flatten())
        self.register_buffer("shift", shift)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift, x.float(), self.scale).relu_()


def _conv2d(
    weights: Weights,
    name: str,
    norm: str,
    inputs: int = _PLANES,
    size: int = 3,
    stride: int = 1,
    activation: Activation | None = None,
) -> Conv2d:
    """Build a convolution with its BatchNorm folded in, and time before frequency. It strides frequency."""
    weight = weights.take(f"{name}.weight", _PLANES, inputs, size, size).transpose(2, 3)
    folded, bias = fold_batch_norm(weight.flatten(2), None, weights / norm, EPS)
    padding = size // 2, size // 2
    return Conv2d(folded.view(weight.shape), bias, stride=(1, stride), padding=padding, activation=activation)


def _pointwise(weight: Tensor, bias: Tensor | None = None, activation: Activation | None = None) -> Linear:
    return Linear(weight.flatten(1), bias, activation, sensitive=True)


def _standardizing(norm: Weights, width: int) -> tuple[Tensor, Tensor]:
    """Return the scale and shift of a BatchNorm that has no weights of its own."""
    norm.skip("num_batches_tracked")
    scale = (norm.take("running_var", width) + EPS).rsqrt()
    return scale, -norm.take("running_mean", width) * scale


def _mel(hertz: Tensor) -> Tensor:
    return 1127 * (hertz / 700).log1p()


def _within(spans: Tensor, frames: int) -> Tensor:
    """Turn (start, end) pairs into a mask of [spans, frames], with ones inside each span."""
    time = torch.arange(frames, device=spans.device)
    return ((spans[:, :1] <= time) & (time < spans[:, 1:])).float()


def _averaging(spans: Tensor, frames: int) -> Tensor:
    """Return the matrix of [spans, frames] that averages the frames of each span."""
    return _within(spans, frames) / (spans[:, 1:] - spans[:, :1]).clamp(min=1)
