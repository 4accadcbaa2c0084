"""Runs each Triton kernel in Triton's interpreter, and compares it with its FP32 reference."""

import itertools

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.runtime import interpreter

from portavox_models.accelerator.placement import Placement
from portavox_models.kernels.attention import RelativeAttention
from portavox_models.kernels.convolution import GatedConv
from portavox_models.kernels.norm import LayerNorm, ResidualNorm
from portavox_models.kernels.registry import optimise
from portavox_models.kernels.transducer import Advance, BestLabel, LstmCell
from portavox_models.kernels.triton.kernels import triton_kernels
from portavox_models.runtime.selftest import timing, workloads
from portavox_models.runtime.selftest.checks import snr_db
from support import clips
from support.parity import load, reference
from support.trials import pretend_cpu_is_gpu, running, triton_kernel

FLOOR_DB = {"fp32": 100, "bf16": 52, "fp16": 70}  # one rounding of the result gives 55.6 and 73.7
BLOCK = {"fp32": 16, "bf16": 64, "fp16": 64}  # of attention
precisions = pytest.mark.parametrize("precision", FLOOR_DB)


@pytest.fixture(autouse=True)
def faithful_interpreter(monkeypatch):
    """Fix the interpreter: it multiplies BF16 as integers, truncates to BF16, and fails on NumPy 2.4."""
    assert triton.knobs.runtime.interpret, "Triton reads TRITON_INTERPRET=1 as it is imported"
    builder = interpreter.InterpreterBuilder
    dot, cast, patch = builder.create_dot, builder.cast_impl, interpreter._patch_lang_tensor

    def widened_dot(self, a, b, *rest):
        return dot(self, self.cast_impl(a, tl.float32), self.cast_impl(b, tl.float32), *rest)

    def rounding_cast(self, source, wanted):
        if source.dtype.scalar == tl.bfloat16:
            wide = (source.data.astype(np.uint32) << 16).view(np.float32)
            source = interpreter.TensorHandle(wide, tl.float32)
        if wanted.scalar != tl.bfloat16:
            return cast(self, source, wanted)
        rounded = torch.tensor(source.data.astype(np.float32)).bfloat16()
        return interpreter.TensorHandle(rounded.view(torch.uint16).numpy(), tl.bfloat16)

    def patch_with_index(tensor, scope):
        patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    monkeypatch.setattr(builder, "create_dot", widened_dot)
    monkeypatch.setattr(builder, "cast_impl", rounding_cast)
    monkeypatch.setattr(interpreter, "_patch_lang_tensor", patch_with_index)
    torch.manual_seed(0)


def noise(*shape, scale=1.0):
    """Return random values that are exact in both 16-bit formats, so that only the arithmetic is compared."""
    return (torch.randn(shape) * scale).half().bfloat16().float()


def fenced(tensor, dtype):
    """Copy a tensor with the same strides, and NaN in every gap and on both sides to reveal a stray read."""
    if not isinstance(tensor, torch.Tensor) or not tensor.is_floating_point():
        return tensor
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    memory = torch.full((3 * span,), torch.nan, dtype=dtype)
    return memory.as_strided(tensor.shape, tensor.stride(), span).copy_(tensor)


def run_triton(layer, precision, *args):
    placement = Placement(precision=precision)
    default, args = optimise(layer, placement), [fenced(arg, placement.dtype) for arg in args]
    kernel = triton_kernel(layer, placement)
    assert kernel.can_launch(*args)
    before = [arg.clone() if isinstance(arg, torch.Tensor) else arg for arg in args]
    found = kernel.launch(*args)
    torch.testing.assert_close(args, before, rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(found, default(*args), rtol=1e30, atol=1e30)  # the same shapes and types
    return found


def attention(batch, heads, frames, size, scale=1.0):
    """Return a reference and its inputs, which are views of larger tensors, as in a Conformer."""
    qkv = noise(batch, frames, 3, heads, size, scale=scale).permute(2, 0, 3, 1, 4)
    distances = noise(heads, 2 * frames + 9, size, scale=scale)[:, 5:-5]
    return RelativeAttention(*noise(2, heads, 1, size, scale=scale)), qkv, distances


@precisions
@pytest.mark.parametrize(("blocks", "more", "size"), [(0, 1, 8), (1, -1, 44), (1, 0, 64), (2, 1, 9)])
def test_attention(precision, blocks, more, size):
    layer, *args = attention(2, 2, blocks * BLOCK[precision] + more, size)
    assert snr_db(run_triton(layer, precision, *args, None), layer(*args, None)) > FLOOR_DB[precision]


@pytest.mark.parametrize(
    ("precision", "masked"), [("bf16", "padding"), ("fp16", "context"), ("fp32", "both")]
)
def test_attention_under_masks_that_hide_whole_blocks(precision, masked):
    frames = 2 * BLOCK[precision] + 12
    layer, qkv, distances = attention(3, 1, frames, 16)
    position = torch.arange(frames)
    valid = position < torch.tensor([[frames], [1], [frames // 2]])
    near = ((position[:, None] - position <= 9) & (position - position[:, None] <= 2))[None]
    masks = {"padding": valid[:, None], "context": near, "both": near & (valid[:, None] | ~valid[..., None])}
    args = qkv.contiguous(), distances, masks[masked][:, None]
    assert snr_db(run_triton(layer, precision, *args), layer(*args)) > FLOOR_DB[precision]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_attention_keeps_its_precision_under_scores_of_real_size(precision):
    layer, qkv, distances = attention(1, 2, 100, 128, scale=6)
    assert ((qkv[0] + layer.key_bias) @ qkv[1].mT).max() / 128**0.5 > 145
    found = run_triton(layer, precision, qkv, distances, None)
    assert snr_db(found, layer(qkv, distances, None)) > FLOOR_DB[precision]


def test_attention_leaves_the_rest_to_the_reference():
    layer, qkv, distances = attention(1, 1, 4, 8)
    kernel = triton_kernel(layer)
    assert kernel.can_launch(qkv, distances, None, range(0))
    assert not kernel.can_launch(qkv, distances, None, range(1))
    assert not kernel.can_launch(qkv.mT.contiguous().mT, distances, None)
    assert not kernel.can_launch(*attention(1, 1, 4, 130)[1:], None)


@precisions
@pytest.mark.parametrize(
    ("channels", "width", "left", "frames", "extras"),
    [(130, 9, 4, 7, True), (5, 31, 15, 3, False), (16, 9, 8, 13, True), (8, 4, 0, 1, False)],
)
def test_gated_convolution(precision, channels, width, left, frames, extras):
    layer = GatedConv(noise(channels, 1, width), noise(channels) if extras else None, left, silu=extras)
    x, valid = noise(3 * frames, 2 * channels + 3, scale=3)[:, 3:], None
    if extras:
        valid = torch.arange(frames) < torch.tensor([[frames], [1], [frames - 2]])
        x[~valid.flatten()] = torch.inf
    args = x, (frames,) * 3, valid
    assert snr_db(run_triton(layer, precision, *args), layer(*args)) > FLOOR_DB[precision]
    assert not triton_kernel(layer).can_launch(x, (frames - 1, frames, frames + 1), None)


@precisions
@pytest.mark.parametrize(("rows", "dim", "step"), [(1, 3, 1.0), (7, 176, 0.5), (3, 1024, 1.0)])
def test_residual_norm(precision, rows, dim, step):
    layer = ResidualNorm(LayerNorm(noise(dim), noise(dim), eps=0.01), step)
    x, update = (noise(rows, dim) + 30).bfloat16().float(), noise(dim, rows).T
    for found, expected in zip(run_triton(layer, precision, x, update), layer(x, update), strict=True):
        assert snr_db(found, expected) > FLOOR_DB[precision] - 1


def test_residual_norm_keeps_a_stream_in_fp32():
    layer, placement = ResidualNorm(LayerNorm(noise(8), noise(8)), 0.5), Placement(precision="bf16")
    x, update = torch.randn(2, 8), noise(2, 8).bfloat16()
    found = triton_kernel(layer, placement).launch(x, update)
    torch.testing.assert_close(found[0], optimise(layer, placement)(x, update)[0])


@precisions
@pytest.mark.parametrize(("labels", "durations"), [(1, 1), (29, 0), (2048, 2), (8193, 5)])
@pytest.mark.parametrize("boosted", [False, True])
@pytest.mark.parametrize("biased", [False, True])
def test_best_label(precision, labels, durations, boosted, biased):
    logits = noise(2, 3, labels + durations, scale=40)[:, ::2]
    logits[0, 0] = logits[0, 0].clamp(max=20)  # many equals
    logits[1, 0, : labels // 2], logits[1, 0, labels - 1] = -torch.inf, 256
    bias = noise(2, labels, scale=40).float().flip(1)
    bias[:, ::2] = -torch.inf
    args = logits, noise(2, labels, scale=20) if boosted else None, bias if biased else None
    found = run_triton(BestLabel(labels), precision, *args)
    torch.testing.assert_close(found, BestLabel(labels)(*args), rtol=1e-6, atol=1e-5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_best_label_stays_in_range_when_the_logits_are_not_numbers():
    label, logprob, duration = triton_kernel(BestLabel(29)).launch(torch.full((1, 1, 32), torch.nan))
    assert (label.item() in range(29), logprob.isnan().item(), duration.item() in range(3)) == (True,) * 3


@precisions
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # saturated gates overflow to the right answer
@pytest.mark.parametrize(("batch", "size", "scale"), [(1, 3, 1), (3, 640, 3), (2, 40, 100)])
def test_lstm_cell(precision, batch, size, scale):
    args = noise(batch, 4 * size, scale=scale), noise(size, batch, scale=scale).T
    torch.testing.assert_close(run_triton(LstmCell(), precision, *args), LstmCell()(*args))


@pytest.mark.parametrize("window", [2, 4, 8])
@pytest.mark.parametrize(("durations", "big_blanks"), [((), ()), ((0, 1, 2, 11), ()), ((), (2, 4))])
def test_search_advance(window, durations, big_blanks):
    blank, batch = 2 + len(big_blanks), 16
    layer = Advance(blank + 1, blank, durations, big_blanks, max_symbols=3)
    labels = torch.randint(4 * blank, (batch, window)).clamp(max=blank)
    held = torch.randint(len(durations) or 1, labels.shape)
    time, symbols, token = torch.randint(3, (batch, 3)).T
    args = labels, torch.randn(batch, window), held, time, symbols, token, torch.randint(2, 20, (batch,))
    torch.testing.assert_close(triton_kernel(layer).launch(*args), layer(*args), rtol=0, atol=0)


def test_offsets_past_32_bits(tmp_path):
    """The file is sparse, so only the pages that hold these few rows exist."""
    layer, qkv, distances = attention(3, 1, 3, 8)
    expected, far = layer(qkv, distances, None), 2**30 + 64
    memory = torch.from_file(str(tmp_path / "memory"), shared=True, size=3 * far, dtype=torch.float16)
    kernel = triton_kernel(layer, Placement(precision="fp16"))
    for strides in (8, far, 8, 24, 1), (8, 24, 8, far, 1):
        spread = memory.as_strided(qkv.shape, strides).copy_(qkv)
        assert snr_db(kernel.launch(spread, distances, None), expected) > FLOOR_DB["fp16"]


def test_a_model_keeps_them_all_at_start_up_and_gives_the_same_text(monkeypatch, tmp_path):
    family, times = "fastconformer_tdt", itertools.cycle([2, 1])
    expected = reference(family)[0][0].text
    pretend_cpu_is_gpu(monkeypatch, tmp_path)
    monkeypatch.setattr(timing, "milliseconds", lambda *_: next(times))
    monkeypatch.setattr(workloads, "SAMPLE_REPEATS", 1)
    recognizer = load(family, precision="bf16")
    for kernel in triton_kernels():
        monkeypatch.setattr(kernel.reference_type, "forward", lambda *_: pytest.fail("A reference ran."))
    assert recognizer.transcribe([clips()[0]["audio"]])[0].text == expected
    assert running(recognizer) == {kernel.operation: "triton" for kernel in triton_kernels()}
