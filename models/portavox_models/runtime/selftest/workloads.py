"""Enlarges a kernel's inputs from the short sample to a batch of long clips, as a busy accelerator gets."""

from typing import Any

import torch
from torch import Tensor

from portavox_models.kernels.attention import RelativeAttention
from portavox_models.kernels.convolution import Conv1d, GatedConv
from portavox_models.kernels.transducer import Advance, BestLabel, LstmCell
from portavox_models.runtime.selftest.checks import Call

SAMPLE_REPEATS = 4  # the padded sample is repeated to make a clip of 16 s, several tiles of every kernel

Arguments = tuple[Any, ...]


def enlarged(call: Call, clips: int, dtype: torch.dtype) -> list[Arguments]:
    """Return arguments for each way to call the kernel, the usual one first, laid out as in a request."""
    x, *rest = call.args
    x = x.to(dtype) if x.is_floating_point() else x
    match call.kernel:
        case RelativeAttention():
            return [_attention(clips, x, *rest)]
        case Conv1d() | GatedConv():
            (frames,), *valid = rest
            clip_rows = (frames * SAMPLE_REPEATS,) * clips
            masks = [mask.repeat(clips, SAMPLE_REPEATS) for mask in valid]
            return [(x.repeat(clips * SAMPLE_REPEATS, 1), clip_rows, *masks)]
        case Advance():
            return [tuple(each[torch.arange(max(clips, len(x))) % len(x)] for each in call.args)]
        case LstmCell():
            rows = torch.arange(clips) % len(x)
            return [(x[rows], rest[0][rows])]
        case BestLabel():
            rows = torch.arange(clips) % len(x)
            bonus, bias = (table[rows] for table in rest)
            return [
                (x[rows], None, None),
                (x[rows], bonus, None),
                (x[rows], None, bias),
                (x[rows], bonus, bias),
            ]
    return [tuple(rows.to(dtype).repeat(clips * SAMPLE_REPEATS, 1) for rows in call.args)]


def _attention(clips: int, qkv: Tensor, distances: Tensor, mask: Tensor, global_tokens: range) -> Arguments:
    qkv = qkv.permute(1, 3, 0, 2, 4).repeat(clips, SAMPLE_REPEATS, 1, 1, 1).permute(2, 0, 3, 1, 4)
    frames = qkv.shape[3]
    distances = distances.to(qkv.dtype).repeat(1, 2 * SAMPLE_REPEATS, 1)[:, : 2 * frames - 1].contiguous()
    query_repeats = SAMPLE_REPEATS if mask.shape[2] > 1 else 1
    return qkv, distances, mask.repeat(clips, 1, query_repeats, SAMPLE_REPEATS), global_tokens
