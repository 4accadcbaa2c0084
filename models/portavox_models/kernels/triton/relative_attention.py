"""Computes relative-position attention as in FlashAttention (Dao et al., 2022), with on-chip FP32 scores."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from portavox_models.kernels.attention import RelativeAttention


@triton.jit
def _rows(start: tl.tensor, rows: tl.tensor, stride: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    """Load [rows, SIZE], padded with zeros to a width that `tl.dot` accepts."""
    columns = tl.arange(0, max(16, triton.next_power_of_2(SIZE)))[None, :]
    return tl.load(start + rows[:, None].to(tl.int64) * stride + columns, columns < SIZE, 0)


@triton.jit
def _scores(query: tl.tensor, bias: tl.tensor, keys: tl.tensor) -> tl.tensor:
    """Compute (query + bias) @ keys.T. Real scores exceed 100, so the sum is never rounded to 16 bits."""
    shared = tl.sum(bias.to(tl.float32) * keys.to(tl.float32), 1)
    return tl.dot(query, tl.trans(keys), input_precision="ieee") + shared[None, :]


@triton.jit(do_not_specialize=["frames", "mask_clip", "mask_query"], do_not_specialize_on_alignment=["mask"])
def _attend(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    distances: tl.tensor,
    key_bias: tl.tensor,
    distance_bias: tl.tensor,
    mask: tl.tensor,
    out: tl.tensor,
    frames: tl.tensor,
    clip_stride: tl.tensor,
    head_stride: tl.tensor,
    frame_stride: tl.tensor,
    distances_head: tl.tensor,
    distance_stride: tl.tensor,
    mask_clip: tl.tensor,
    mask_query: tl.tensor,
    SCALE: tl.constexpr,
    SIZE: tl.constexpr,
    MASK_BY_QUERY: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Attend for a block of one head's queries. Rows out of range are clamped to real ones, then ignored."""
    head, clip = tl.program_id(1).to(tl.int64), tl.program_id(2).to(tl.int64)
    first, steps = tl.program_id(0) * BLOCK, tl.arange(0, BLOCK)
    start = clip * clip_stride + head * head_stride
    query_rows = tl.minimum(first + steps, frames - 1)
    query = _rows(queries + start, query_rows, frame_stride, SIZE)
    u = _rows(key_bias, head + tl.arange(0, 1), SIZE, SIZE)
    v = _rows(distance_bias, head + tl.arange(0, 1), SIZE, SIZE)

    # Query i and key j use row frames - 1 - i + j of the distances. So a block of keys needs two blocks of
    # distances, and the second is reused for the next block of keys. Each query starts one column earlier.
    distances += head * distances_head
    band, skew = frames - BLOCK - first + steps, BLOCK - 1 - steps[:, None]
    earlier = _scores(query, v, _rows(distances, tl.maximum(band, 0), distance_stride, SIZE))

    peak = tl.full([BLOCK], -1e30, tl.float32)  # finite, so that a wholly masked block gives no NaN
    total = tl.zeros([BLOCK], tl.float32)
    weighted_sum = tl.zeros(query.shape, tl.float32)
    for block in range(0, frames, BLOCK):
        key_rows = tl.minimum(block + steps, frames - 1)
        rows = tl.minimum(band + block + BLOCK, 2 * frames - 2)
        later = _scores(query, v, _rows(distances, rows, distance_stride, SIZE))
        wrapped = tl.where(steps[None, :] >= skew, earlier, later)
        earlier = later
        scores = tl.gather(wrapped, (skew + steps[None, :]) % BLOCK, 1)
        scores += _scores(query, u, _rows(keys + start, key_rows, frame_stride, SIZE))

        allowed = (block + steps < frames)[None, :]
        if mask is not None:
            pointers = mask + clip * mask_clip + key_rows[None, :]
            if MASK_BY_QUERY:
                pointers = pointers + query_rows[:, None].to(tl.int64) * mask_query
            allowed = allowed & (tl.load(pointers) != 0)
        scores = tl.where(allowed, scores * SCALE, float("-inf"))

        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, rescale = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        peak, total = new_peak, total * rescale + tl.sum(weights, 1)
        value = _rows(values + start, key_rows, frame_stride, SIZE)
        weighted_sum = tl.dot(
            weights.to(value.dtype), value, weighted_sum * rescale[:, None], input_precision="ieee"
        )

    rows, columns = (first + steps)[:, None], tl.arange(0, query.shape[1])[None, :]
    out += ((clip * frames + rows) * tl.num_programs(1) + head) * SIZE + columns
    tl.store(out, weighted_sum / total[:, None], (rows < frames) & (columns < SIZE))


def relative_attention(
    layer: RelativeAttention, qkv: Tensor, distances: Tensor, mask: Tensor | None
) -> Tensor:
    """Launch the kernel. `RelativeAttention.forward` describes the arguments and the result."""
    qkv, distances = qkv.to(layer.dtype), distances.to(layer.dtype)
    _, batch, heads, frames, size = qkv.shape
    out = qkv.new_empty(batch, frames, heads, size)  # in the layout that the next layer reads
    by_query = mask is not None and mask.shape[2] > 1
    if mask is not None:
        mask = mask[:, 0].view(torch.uint8).expand(batch, frames, frames)
    # Products in FP32 hold their operands in registers, which larger blocks would spill.
    block, warps = (16, 8) if layer.dtype == torch.float32 else (64, 4)
    _attend[triton.cdiv(frames, block), heads, batch](
        *qkv,
        distances,
        layer.key_bias.contiguous(),
        layer.distance_bias.contiguous(),
        mask,
        out,
        frames,
        *qkv.stride()[1:4],
        *distances.stride()[:2],
        *((0, 0) if mask is None else mask.stride()[:2]),
        SCALE=size**-0.5 / math.log(2),
        SIZE=size,
        MASK_BY_QUERY=by_query,
        BLOCK=block,
        num_warps=warps,
        num_stages=1,
    )
    return out.transpose(1, 2)
