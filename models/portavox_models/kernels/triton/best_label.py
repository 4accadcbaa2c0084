"""Computes the joint's argmax and log-sum-exp, and TDT's best duration, in one pass over the logits."""

import torch
import triton
import triton.language as tl
from torch import Tensor

MAX_BLOCK_LABELS = 2048


@triton.jit
def _first_best(scores: tl.tensor, indices: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    """Return the first argmax. It is in range even for NaN, as an index out of range would crash the GPU."""
    return tl.minimum(tl.min(tl.where(scores == tl.max(scores), indices, COUNT)), COUNT - 1)


@triton.jit(do_not_specialize=["frames"])
def _choose(
    logits: tl.tensor,
    bonus: tl.tensor,
    bias: tl.tensor,
    label: tl.tensor,
    logprob: tl.tensor,
    duration: tl.tensor,
    frames: tl.tensor,
    LABELS: tl.constexpr,
    DURATIONS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Process one frame. Each lane keeps its own maximum and sum, and lanes are reduced only at the end."""
    row, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    logits += row * (LABELS + DURATIONS)
    best, best_at = tl.full([BLOCK], float("-inf"), tl.float32), lanes
    biased, biased_at = best, best_at
    peak, total = tl.full([BLOCK], -1e30, tl.float32), tl.zeros([BLOCK], tl.float32)
    for block in range(0, LABELS, BLOCK):
        at = block + lanes
        scores = tl.load(logits + at, at < LABELS, float("-inf")).to(tl.float32)
        new_peak = tl.maximum(peak, scores)
        peak, total = new_peak, total * tl.exp(peak - new_peak) + tl.exp(scores - new_peak)
        if bonus is not None:
            scores += tl.load(bonus + row // frames * LABELS + at, at < LABELS, 0).to(tl.float32)
        best, best_at = tl.maximum(best, scores), tl.where(scores > best, at, best_at)
        if bias is not None:
            scores += tl.load(bias + row // frames * LABELS + at, at < LABELS, 0).to(tl.float32)
            biased, biased_at = tl.maximum(biased, scores), tl.where(scores > biased, at, biased_at)
    chosen, top = _first_best(best, best_at, LABELS), tl.max(peak)
    if bias is not None:
        is_biased = tl.load(bias + row // frames * LABELS + chosen) > float("-inf")
        chosen = tl.where(is_biased, _first_best(biased, biased_at, LABELS), chosen)
    normalizer = tl.log(tl.sum(total * tl.exp(peak - top)))
    tl.store(label + row, chosen)
    tl.store(logprob + row, tl.load(logits + chosen).to(tl.float32) - top - normalizer)

    if DURATIONS:
        options = tl.arange(0, triton.next_power_of_2(DURATIONS))
        duration_scores = tl.load(logits + LABELS + options, options < DURATIONS, float("-inf")).to(
            tl.float32
        )
        tl.store(duration + row, _first_best(duration_scores, options, DURATIONS))
    else:
        tl.store(duration + row, 0)


def best_label(
    labels: int, logits: Tensor, bonus: Tensor | None, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Launch the kernel. `BestLabel.forward` describes the arguments and results."""
    batch, frames, outputs = logits.shape
    label, logprob, duration = (
        logits.new_empty(batch, frames, dtype=dtype) for dtype in (torch.long, torch.float32, torch.long)
    )
    _choose[(batch * frames,)](
        logits.contiguous(),
        None if bonus is None else bonus.expand(batch, labels).contiguous(),
        None if bias is None else bias.expand(batch, labels).contiguous(),
        label,
        logprob,
        duration,
        frames,
        LABELS=labels,
        DURATIONS=outputs - labels,
        BLOCK=min(triton.next_power_of_2(labels), MAX_BLOCK_LABELS),
        num_warps=8,
        num_stages=1,
    )
    return label, logprob, duration
