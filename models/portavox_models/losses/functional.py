"""The public losses: argument checks, autograd and reductions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from portavox_models.losses.transducer import Topology, frame_slices

Reduction = Literal["none", "sum", "mean", "mean_batch", "mean_volume"]

# How many logits are converted to FP32 at a time. On a CPU they should fit its cache, and on an
# accelerator larger slices need fewer kernel launches.
MAX_CPU_SLICE_LOGITS = 1 << 18
MAX_ACCELERATOR_SLICE_LOGITS = 1 << 24


def rnnt_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = -1,
    clamp: float = -1,
    reduction: Reduction = "mean_batch",
    *,
    fastemit_lambda: float = 0.0,
    sigma: float = 0.0,
    check: bool = False,
) -> Tensor:
    """Return the RNN-T negative log-likelihood in nats, in FP32. It is infinite where no alignment exists.

    Args:
        logits: [B, T, U + 1, V] raw scores in FP32, BF16 or FP16. Padding may hold anything.
        targets: [B, U] labels.
        logit_lengths: [B] frames in each utterance.
        target_lengths: [B] labels in each utterance.
        blank: the blank's output; a negative one counts from the end.
        clamp: if positive, bounds each utterance's gradient before the reduction.
        reduction: `mean_batch` divides the sum by B, `mean_volume` divides it by the number of labels,
            and `mean` averages each cost over its own labels.
        fastemit_lambda: scales the cost, and the gradient of label log-probabilities, by 1 + lambda.
        sigma: is subtracted from the log-probability of every label and blank.
        check: raise FloatingPointError unless the forward and backward likelihoods agree.
    """
    options = _Options(clamp, reduction, fastemit_lambda, sigma, check)
    return _loss(logits, targets, logit_lengths, target_lengths, blank, options)


def tdt_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = -1,
    clamp: float = -1,
    reduction: Reduction = "mean_batch",
    *,
    durations: Sequence[int],
    fastemit_lambda: float = 0.0,
    sigma: float = 0.0,
    check: bool = False,
) -> Tensor:
    """Return the token-and-duration transducer's loss. The other arguments are those of `rnnt_loss`.

    The last `len(durations)` logits choose a duration in frames. `blank` counts among the ones before.
    """
    if not any(durations) or min(durations) < 0 or len(set(durations)) < len(durations):
        raise ValueError(f"durations must be distinct, none negative and one positive, not {durations}")
    options = _Options(clamp, reduction, fastemit_lambda, sigma, check)
    return _loss(logits, targets, logit_lengths, target_lengths, blank, options, durations=durations)


def multiblank_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = -1,
    clamp: float = -1,
    reduction: Reduction = "mean_batch",
    *,
    durations: Sequence[int],
    fastemit_lambda: float = 0.0,
    sigma: float = 0.0,
    check: bool = False,
) -> Tensor:
    """Return the multi-blank transducer's loss. The other arguments are those of `rnnt_loss`.

    Output `blank - 1 - i` is a big blank that skips `durations[i]` frames.
    """
    if any(duration < 1 for duration in durations):
        raise ValueError(f"the durations of big blanks must be positive, not {durations}")
    options = _Options(clamp, reduction, fastemit_lambda, sigma, check)
    return _loss(logits, targets, logit_lengths, target_lengths, blank, options, big_blanks=durations)


@dataclass(frozen=True)
class _Options:
    clamp: float
    reduction: Reduction
    fastemit_lambda: float
    sigma: float
    check: bool

    def __post_init__(self) -> None:
        if self.reduction not in get_args(Reduction):
            raise ValueError(f"reduction must be one of {get_args(Reduction)}, not {self.reduction!r}")
        if not (self.fastemit_lambda >= 0 and self.sigma >= 0):
            raise ValueError("fastemit_lambda and sigma must not be negative")


@dataclass(frozen=True)
class _Batch:
    topology: Topology
    outputs: Tensor  # [B, U + 1, K]
    ends: list[tuple[int, int]]  # the frames and labels of each utterance

    def slices(self, logits: Tensor) -> Iterator[tuple[tuple[int, slice, slice], Tensor]]:
        """Yield indices that cover the logits but not their padding, each with its arcs' outputs."""
        budget = min(
            MAX_CPU_SLICE_LOGITS if logits.is_cpu else MAX_ACCELERATOR_SLICE_LOGITS, logits.numel() // 4
        )
        for utterance, (frames, labels) in enumerate(self.ends):
            positions = slice(labels + 1)
            for span in frame_slices(frames, (labels + 1) * logits.shape[-1], budget):
                yield (utterance, span, positions), self.outputs[utterance, positions]


class _Costs(torch.autograd.Function):
    """Computes each utterance's cost and its gradient.

    It keeps a few numbers per node for the backward pass, where autograd would keep a whole softmax.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, batch: _Batch, options: _Options, training: bool) -> Tensor:
        frames = max(frames for frames, _ in batch.ends)
        shape = (len(logits), frames + 1, *batch.outputs.shape[1:])
        weights = logits.new_full(shape, -math.inf, dtype=torch.float32)
        for index, outputs in batch.slices(logits):
            weights[index] = batch.topology.weights(logits[index], outputs)
        lattice = batch.topology.lattice(weights.sub_(options.sigma), batch.ends)

        if training or options.check:
            likelihood, backward, posteriors = lattice.forward_backward()
            if options.check:
                _check_agreement(likelihood, backward)
            ctx.save_for_backward(logits, posteriors)
            ctx.batch, ctx.options = batch, options
        else:
            likelihood = lattice.log_likelihood()
        return likelihood * -(1 + options.fastemit_lambda)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scales: Tensor) -> tuple[Tensor, None, None, None]:
        logits, posteriors = ctx.saved_tensors
        batch, options = ctx.batch, ctx.options
        gradients = torch.zeros_like(logits)
        for index, outputs in batch.slices(logits):
            gradient = batch.topology.gradient(
                logits[index], outputs, posteriors[index], options.fastemit_lambda
            )
            if options.clamp > 0:
                gradient.clamp_(-options.clamp, options.clamp)
            # Scaling before the cast lets a loss scaler rescue what FP16 would round to zero.
            gradients[index] = gradient.mul_(scales[index[0]])
        return gradients, None, None, None


def _loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    options: _Options,
    durations: Sequence[int] = (),
    big_blanks: Sequence[int] = (),
) -> Tensor:
    ends = _checked_lengths(logits, targets, logit_lengths, target_lengths)
    counts = [labels for _, labels in ends]
    tokens = logits.shape[-1] - len(durations)
    if blank < 0:
        blank += tokens
    if not len(big_blanks) <= blank < tokens:
        raise ValueError(f"blank must be an output from {len(big_blanks)} to {tokens - 1}, not {blank}")
    labels = _checked_labels(targets, counts, tokens, blanks=range(blank - len(big_blanks), blank + 1))

    topology = Topology(blank, logits.device, durations, big_blanks)
    batch = _Batch(topology, topology.outputs(labels.to(logits.device)), ends)
    training = logits.requires_grad and torch.is_grad_enabled()
    costs = _Costs.apply(logits, batch, options, training)  # type: ignore[no-untyped-call]
    return _reduce(costs, counts, options.reduction)


def _checked_lengths(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor
) -> list[tuple[int, int]]:
    """Check the arguments' shapes, and return each utterance's numbers of frames and labels."""
    if logits.dim() != 4 or not logits.is_floating_point() or not len(logits):
        raise ValueError(f"logits must be floats [B, T, U + 1, V] with B > 0, not {_describe(logits)}")
    for name, tensor, dimensions in [
        ("targets", targets, 2),
        ("logit_lengths", logit_lengths, 1),
        ("target_lengths", target_lengths, 1),
    ]:
        if tensor.dim() != dimensions or len(tensor) != len(logits) or tensor.is_floating_point():
            wanted = f"[{len(logits)}, U]" if dimensions == 2 else f"[{len(logits)}]"
            raise ValueError(f"{name} must be integers {wanted}, not {_describe(tensor)}")

    frames, labels = logit_lengths.tolist(), target_lengths.tolist()
    for name, lengths, limit in [
        ("logit_lengths", frames, logits.shape[1]),
        ("target_lengths", labels, min(targets.shape[1], logits.shape[2] - 1)),
    ]:
        if min(lengths) < 0 or max(lengths) > limit:
            shapes = f"logits {list(logits.shape)} and targets {list(targets.shape)}"
            raise ValueError(f"{name} must be from 0 to {limit} for {shapes}, not {lengths}")
    return list(zip(frames, labels, strict=True))


def _checked_labels(targets: Tensor, counts: list[int], tokens: int, blanks: range) -> Tensor:
    """Check the targets on the host, and return them with zeros for padding.

    On a GPU, an index out of range would make the device unusable for the rest of the process.
    """
    labels = targets.cpu()[:, : max(counts)].long()
    used = torch.arange(max(counts)) < torch.tensor(counts)[:, None]
    is_blank = (labels >= blanks.start) & (labels < blanks.stop)
    wrong = labels[used & ((labels < 0) | (labels >= tokens) | is_blank)]
    if len(wrong):
        raise ValueError(f"targets must be from 0 to {tokens - 1} and not a blank, but hold {int(wrong[0])}")
    return labels.masked_fill(~used, 0)


def _describe(tensor: Tensor) -> str:
    return f"{tensor.dtype} {list(tensor.shape)}"


def _check_agreement(forward: Tensor, backward: Tensor) -> None:
    forward, backward = torch.stack([forward, backward]).cpu()
    wrong = (~torch.isclose(forward, backward, rtol=1e-4, atol=1e-3)).nonzero()
    if len(wrong):
        first = int(wrong[0])
        raise FloatingPointError(
            f"the forward and backward log-likelihoods of utterance {first} disagree: "
            f"{forward[first]:.6g} and {backward[first]:.6g}"
        )


def _reduce(costs: Tensor, label_counts: list[int], reduction: Reduction) -> Tensor:
    match reduction:
        case "none":
            return costs
        case "sum":
            return costs.sum()
        case "mean_batch":
            return costs.mean()
        case "mean_volume":
            return costs.sum() / max(1, sum(label_counts))
        case "mean":
            return (costs / torch.tensor(label_counts).clamp(min=1).to(costs.device)).mean()
