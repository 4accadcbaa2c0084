"""Compares each native kernel with its reference, on odd shapes, for every instruction set that runs here."""

import os
import random
import shutil
from dataclasses import replace
from math import prod
from pathlib import Path

import pytest
import torch

from portavox_models.accelerator.native import Library
from portavox_models.accelerator.placement import Placement
from portavox_models.decoding.decoder import DecoderInput, decoder_for
from portavox_models.kernels import fusion, native_spectral
from portavox_models.kernels.attention import Attention, CachedAttention, RelativeAttention
from portavox_models.kernels.chunk_attention import ChunkAttention
from portavox_models.kernels.convolution import Conv2d, GatedConv, WideConv
from portavox_models.kernels.cpu import native
from portavox_models.kernels.cpu.native import build
from portavox_models.kernels.cpu.native.panels import FloatPanels
from portavox_models.kernels.cpu.native_kernels import NativeFloatLinear, NativeInt8Linear
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.mel import MelSpectrum
from portavox_models.kernels.norm import LayerNorm, ResidualNorm
from portavox_models.kernels.registry import optimise, to_backend
from portavox_models.kernels.transducer import Advance, BestLabel, LstmCell, Prediction
from portavox_models.nn.conformer import ConformerConfig, ConformerEncoder, Subsampling
from portavox_models.nn.features import MelConfig
from portavox_models.nn.heads import TransducerHead
from portavox_models.nn.weights import Weights
from portavox_models.runtime.selftest.checks import snr_db
from portavox_models.steps import at_once

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="the native kernels need a compiler")

FOLDER = Path(os.environ.get("PORTAVOX_TEST_NATIVE", build.FOLDER))
EDGES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 127, 128, 129, 200)
CASES = 30
FP32_DB = 105


@pytest.fixture(params=native.supported_instruction_sets())
def library(request):
    """Load one instruction set's library, and run on three threads, so that work divides unevenly."""
    random.seed(0)
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    yield Library(build.library_path(request.param, FOLDER))
    torch.set_num_threads(threads)


def sizes(count, most=200):
    return random.choices([edge for edge in EDGES if edge <= most], k=count)


def or_none(value):
    return random.choice([value, None])


def assert_matches_reference(reference, library, *args):
    optimised = optimise(reference, Placement(native=library))
    assert optimised.library is library
    found, expected = (
        out if isinstance(out, tuple) else (out,) for out in (optimised(*args), reference(*args))
    )
    for one, other in zip(found, expected, strict=True):
        torch.testing.assert_close(one, other, rtol=1e-4, atol=2e-5)


def int8(library, *args, **kwargs):
    optimised = optimise(Linear(*args, **kwargs), Placement(int8=True, native=library))
    assert isinstance(optimised, NativeFloatLinear if kwargs.get("sensitive") else NativeInt8Linear)
    return optimised


@pytest.mark.parametrize("dtype", native.FORMATS)
def test_float_products(library, dtype):
    for matrices, rows, inputs, outputs in [
        (1, 130, 2050, 70),
        *((sizes(1, 4) + sizes(3)) for _ in range(CASES)),
    ]:
        weight, x = (torch.randn(matrices, n, inputs).to(dtype) for n in (outputs, rows))
        bias = torch.randn(outputs)
        expected = x.double() @ weight.double().mT + bias
        assert snr_db(FloatPanels(library, weight, bias)(x), expected) > FP32_DB


def test_chunk_attention(library):
    for _ in range(CASES):
        streams, heads = sizes(2, most=3)
        [size], (queries, earlier) = sizes(1, most=129), sizes(2, most=17)
        keys = queries + earlier - 1
        cache, rows = torch.randn(40, 2 * heads * size), torch.randint(40, (streams, keys))
        valid = torch.rand(streams, keys) < 0.7
        valid[:, -queries] = True
        reference = ChunkAttention(*torch.randn(2, heads, 1, size))
        query, distances = (
            torch.randn(streams, queries, heads * size),
            torch.randn(heads, keys + queries - 1, size),
        )
        assert_matches_reference(reference, library, query, cache, rows, valid, distances)
    with pytest.raises(RuntimeError, match="do not suit"):
        optimise(reference, Placement(native=library))(query, cache, rows + 40, valid, distances)


def test_int8_is_within_its_rounding_of_the_reference(library):
    for rows, inputs, outputs in [(200, 4099, 70), *(sizes(3) for _ in range(CASES))]:
        weight, x = torch.randn(outputs, inputs), torch.randn(inputs, rows).T * torch.rand(rows, 1) * 9
        layer = weight, or_none(torch.randn(outputs)), random.choice([None, "relu", "silu", "gelu"])
        error = int8(library, *layer)(x) - Linear(*layer)(x)
        # Both factors of each term are rounded to their step. Allow five standard deviations of the sum.
        steps = x.abs().amax(1, keepdim=True) / 127, weight.abs().amax(1) / 63
        spread = torch.hypot(steps[0] * weight.norm(dim=1), steps[1] * x.norm(dim=1, keepdim=True)) / 12**0.5
        assert (error.abs() <= 5 * spread + 1e-5).all()


def test_int8_keeps_nearly_eight_bits_of_each_factor(library):
    weight, x = torch.randn(256, 1024), torch.randn(64, 1024)
    assert snr_db(int8(library, weight)(x), x @ weight.T) > 37.5


@pytest.mark.parametrize("signs", [(1, 1), (1, -1), (-1, -1), (1, 0)])
def test_int8_does_not_saturate_when_every_term_is_at_its_largest(library, signs):
    weight = torch.tensor(signs * 512, dtype=torch.float32)[None]
    x = torch.cat([weight, -weight, weight.abs(), torch.zeros_like(weight)])
    torch.testing.assert_close(int8(library, weight)(x), x @ weight.T, rtol=0.01, atol=1e-6)


def test_int8_smoothing_handles_an_outlier_input(library):
    magnitudes = torch.ones(128).index_fill(0, torch.tensor([5]), 64)
    weight, x = torch.randn(96, 128) / magnitudes, torch.randn(50, 128) * magnitudes
    assert snr_db(int8(library, weight, magnitudes=magnitudes)(x), x @ weight.T) > 38


@pytest.mark.parametrize("sensitive", [False, True])
def test_a_row_has_the_same_bits_in_any_batch(library, sensitive):
    layer = int8(library, torch.randn(70, 1030), torch.randn(70), "silu", sensitive=sensitive)
    x = torch.randn(420, 1030)
    assert torch.equal(layer(x), torch.cat([layer(part) for part in x.split([1, 2, 3, 4, 5, 6, 0, 399])]))


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_int8_does_not_hide_a_value_that_is_not_finite(library, value):
    layer, x = int8(library, torch.randn(5, 70)), torch.randn(71, 70)
    x.diagonal().fill_(value)  # at each position in turn, and not in the last row
    found = layer(x)
    assert found[:-1].isnan().all()
    assert torch.equal(found[-1:], layer(x[-1:]))


def test_a_linear_layer_in_bf16_rounds_only_its_result(library):
    weight, x = (torch.randn(n, 131).bfloat16().float() for n in (70, 50))
    layer = Linear(weight, torch.randn(70), "silu")
    optimised = optimise(layer, Placement(precision="bf16", native=library))
    assert isinstance(optimised, NativeFloatLinear)
    torch.testing.assert_close(optimised(x), layer(x).bfloat16(), rtol=2**-7, atol=1e-5)


def test_a_sensitive_layer_that_tolerates_bf16_is_far_more_exact_than_int8(library):
    weight, x = torch.randn(70, 256), torch.randn(20, 256)
    layer = int8(library, weight, sensitive=True, tolerates_bf16=True)
    assert layer.panels.dtype == (torch.bfloat16 if library.has_bf16 else torch.float32)
    assert snr_db(layer(x), x @ weight.T) > 50


def test_a_wrong_shape_is_refused_before_it_is_read(library):
    with pytest.raises(RuntimeError, match="8 inputs was given 7"):
        int8(library, torch.ones(4, 8))(torch.ones(2, 7))
    norm = optimise(ResidualNorm(LayerNorm(*torch.ones(2, 8)), 1.0), Placement(native=library))
    for shapes in [(2, 7), (2, 7)], [(2, 8), (1, 8)]:
        with pytest.raises(RuntimeError, match="8 inputs was given"):
            norm(*map(torch.ones, shapes))


def test_relative_attention(library):
    for _ in range(CASES):
        (batch, heads), (frames, size) = sizes(2, 3), sizes(2, 129)
        qkv = torch.randn(batch, frames, 3, heads, size).permute(2, 0, 3, 1, 4)
        table = torch.randn(heads, size, 2 * frames + 5).to(random.choice([*native.FORMATS])).mT[:, 3:-3]
        layer = RelativeAttention(*torch.randn(2, heads, 1, size))
        assert_matches_reference(layer, library, qkv, random.choice([table, table.contiguous()]), None)


def test_attention_keeps_its_precision_when_scores_are_large(library):
    qkv, distances = torch.randn(3, 1, 2, 40, 16) * 6, torch.randn(2, 79, 16) * 6
    layer = RelativeAttention(*torch.randn(2, 2, 1, 16))
    found = optimise(layer, Placement(native=library))(qkv, distances, None)
    assert snr_db(found, layer(qkv, distances, None)) > 95


def attention_operands(most_queries):
    """Return a query, a key and a value of odd sizes, laid out as an encoder's or as a cache's."""
    (batch, heads), [queries], (keys, size) = sizes(2, 3), sizes(1, most_queries), sizes(2, 129)
    query = torch.randn(batch, queries, heads, size).transpose(1, 2)
    cache = torch.randn(batch, 2, heads, keys + 3, size)[:, :, :, :keys]
    return query, *random.choice([cache, cache.mT.contiguous().mT]).unbind(1)


def test_attention(library):
    for _ in range(CASES):
        assert_matches_reference(Attention(), library, *attention_operands(129))


def test_cached_attention(library):
    for _ in range(CASES):
        query, key, value = attention_operands(33)
        mask = torch.rand(len(query), 1, query.shape[2], key.shape[2]) < 0.5
        mask[..., random.randrange(key.shape[2])] = True
        assert_matches_reference(CachedAttention(), library, query, key, value, or_none(mask))


@pytest.mark.parametrize("reference", [Attention(), CachedAttention()])
def test_attention_beside_int8_loses_no_more_than_bf16_must(library, reference):
    optimised = optimise(reference, Placement(int8=True, native=library))
    for _ in range(CASES):
        operands = [operand.bfloat16().float() for operand in attention_operands(129)]
        torch.testing.assert_close(optimised(*operands), reference(*operands), rtol=0, atol=2**-7)


def test_attention_refuses_keys_that_do_not_suit_its_queries(library):
    for reference in Attention(), CachedAttention():
        with pytest.raises(RuntimeError, match="do not suit"):
            optimise(reference, Placement(native=library))(torch.ones(2, 2, 3, 8), *torch.ones(2, 1, 2, 3, 8))


def test_gelu_is_as_exact_as_fp32(library):
    x = torch.cat([torch.linspace(-12, 12, 2001), torch.tensor([-1e4, 1e4])])[:, None]
    found = int8(library, torch.ones(1, 1), None, "gelu", sensitive=True)(x)
    torch.testing.assert_close(found, torch.nn.functional.gelu(x.double()).float(), rtol=1e-6, atol=5e-7)


def test_mel_spectrum(library):
    for _ in range(CASES):
        n_fft, (hop, mels), (batch,) = random.choice([2, 16, 512]), sizes(2), sizes(1, 3)
        filters = torch.randn(n_fft // 2 + 1, mels).sub(random.choice([0, 2])).relu()
        layer = MelSpectrum(torch.rand(n_fft), filters, hop, random.choice([0, 0.97]), power=2.0)
        [frames] = sizes(1, 65)
        audio = torch.randn(batch, frames * hop + random.randrange(hop))
        arguments = audio, torch.randint(-3, audio.shape[1] + 1, (batch,)), frames
        optimised = optimise(layer, Placement(native=library))
        assert optimised.library is library
        assert snr_db(optimised(*arguments), layer(*arguments)) > FP32_DB


def test_depthwise_convolution(library):
    for _ in range(CASES):
        (channels,), (batch, *taps), stride = sizes(1), sizes(3, 3), tuple(sizes(2, 2))
        groups, padding = random.choice([1, channels]), tuple(random.randrange(tap) for tap in taps)
        weight, bias = torch.randn(channels, 1, *taps), or_none(torch.randn(channels))
        activation = random.choice([*native.ACTIVATIONS])
        layer = Conv2d(weight, bias, stride=stride, padding=padding, groups=groups, activation=activation)
        assert_matches_reference(layer, library, torch.randn(batch, *(n + 2 for n in sizes(2, 17)), groups))


def test_gated_convolution_keeps_packed_clips_apart(library):
    for _ in range(CASES):
        (channels,), (width,), clip_rows = sizes(1), sizes(1, 9), sizes(3, 17)
        weight, left = torch.randn(channels, 1, width), random.randrange(width)
        layer = GatedConv(weight, or_none(torch.randn(channels)), left, silu=random.random() < 0.5)
        assert_matches_reference(layer, library, torch.randn(sum(clip_rows), 2 * channels) * 5, clip_rows)


def spectral(library, layer, precision):
    in_precision = Placement(int8=True) if precision == "int8" else Placement(precision=precision)
    optimised = optimise(layer, replace(in_precision, convolution="spectral", native=library))
    assert isinstance(optimised, native_spectral.NativeSpectralConv)
    return optimised


@pytest.mark.parametrize(("precision", "floor"), [("fp32", FP32_DB), ("bf16", 48), ("int8", 36)])
def test_spectral_convolution(library, precision, floor):
    for width, dilation in [(3, 1), (5, 3), (11, 1), (13, 1), (25, 1), (29, 2)]:
        (inputs, outputs), clip_rows = (n + 4 for n in sizes(2, 65)), (1, *sizes(2, 65), 70)
        weight, x = torch.randn(outputs, inputs, width), torch.randn(inputs, sum(clip_rows)).T
        geometry = {"padding": width // 2 * dilation, "dilation": dilation}
        activation = random.choice([*native.ACTIVATIONS])
        layer = WideConv(weight, or_none(torch.randn(outputs) * 3), activation=activation, **geometry)
        assert snr_db(spectral(library, layer, precision)(x, clip_rows), layer(x, clip_rows)) > floor


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_a_spectral_convolution_gives_a_clip_the_same_bits_in_any_batch(library, precision, monkeypatch):
    layer = spectral(library, WideConv(torch.randn(17, 19, 3), padding=1), precision)
    clip_rows = 1, 6, 7, 700  # more tiles than are convolved at once
    x = torch.randn(sum(clip_rows), 19)
    alone = torch.cat([layer(clip[None])[0] for clip in x.split(clip_rows)])
    assert torch.equal(layer(x, clip_rows), alone)
    monkeypatch.setattr(native_spectral, "SCRATCH_BYTES", 40_000)  # room for a few tiles
    monkeypatch.setattr(native_spectral, "_scratch", lambda: torch.full([40_000], 255, dtype=torch.uint8))
    assert torch.equal(layer(x, clip_rows), alone)


def test_a_spectral_convolution_refuses_rows_that_do_not_suit_it(library):
    layer = spectral(library, WideConv(torch.ones(2, 8, 3), padding=1), "fp32")
    for shape in (5, 7), (4, 8):
        with pytest.raises(RuntimeError, match="8 inputs was given"):
            layer(torch.ones(shape), (2, 3))


def test_layer_norm(library):
    for rows, size in (sizes(2) for _ in range(CASES)):
        layer = LayerNorm(*torch.randn(2, size), eps=0.01)
        assert_matches_reference(layer, library, torch.randn(2, size, rows).mT + 3)


def test_residual_norm(library):
    for rows, size in (sizes(2) for _ in range(CASES)):
        layer = ResidualNorm(LayerNorm(*torch.randn(2, size), eps=0.01), random.choice([0.5, 1.0]))
        assert_matches_reference(layer, library, torch.randn(size, rows).T + 3, torch.randn(rows, size))


def test_lstm_cell(library):
    for batch, size in (sizes(2) for _ in range(CASES)):
        scale = random.choice([1e-3, 1, 300])
        assert_matches_reference(
            LstmCell(), library, torch.randn(batch, 4 * size) * scale, torch.randn(batch, size)
        )


def test_best_label_takes_the_first_of_equals(library):
    for _ in range(CASES):
        (batch, frames), (labels,) = sizes(2, 5), sizes(1)
        logits = torch.randint(-3, 3, (batch, frames, labels + random.choice([0, 5]))) * 40.0
        bonus, bias = torch.randint(-2, 2, (2, batch, labels)) * 40.0
        bias[torch.rand(batch, labels) < 0.3] = -torch.inf
        assert_matches_reference(BestLabel(labels), library, logits, or_none(bonus), or_none(bias))


@pytest.mark.parametrize(("durations", "big_blanks"), [((), ()), ((0, 1, 2, 4), ()), ((), (2, 4))])
def test_advance(library, durations, big_blanks):
    layer = Advance(6, 5, durations, big_blanks, max_symbols=3)
    for batch, window in (sizes(2, 8) for _ in range(CASES)):
        labels = torch.randint(0, 12, (batch, window)).clamp(max=5)
        best = labels, torch.randn(batch, window), torch.randint(0, len(durations) or 1, (batch, window))
        assert_matches_reference(
            layer, library, *best, *(torch.randint(0, most, (batch,)) for most in (9, 3, 5, 20))
        )


class RandomWeights(Weights):
    """Makes up any weight that is asked for."""

    def __init__(self):
        super().__init__({})

    def __truediv__(self, name):
        return self

    def take(self, name, *shape):
        return (
            torch.rand(shape) + 0.5 if name == "running_var" else torch.randn(shape) / prod(shape[1:]) ** 0.5
        )


def fused(module, library):
    to_backend(module, Placement(int8=True, native=library))
    fusion.fuse(module)
    return module


def test_fused_subsampling_gives_the_bits_of_its_parts(library):
    for _ in range(CASES):
        (channels,), (frames, mels), stages = sizes(1), sizes(2, 33), random.choice([2, 3])
        layer = fused(
            Subsampling(RandomWeights(), stages, channels, True, causal=False, sensitive=False), library
        )
        assert layer.fused
        features = torch.randn(2, frames, mels)
        with fusion.unfused(layer):
            expected = layer(features, None)
        assert torch.equal(layer(features, None), expected)


CONFORMER = ConformerConfig(MelConfig(8), 3, 16, 2, 32, "dw_striding", 2, 4, conv_kernel=9)


@pytest.mark.parametrize(
    ("changes", "frames"),
    [
        ({"dim": 6, "heads": 3, "feed_forward": 7, "bias": False}, [1]),
        ({"dim": 66, "feed_forward": 260, "conv_kernel": 3}, [7, 1, 33]),
        ({"dim": 130, "heads": 1, "conv_left": 8}, [17, 2]),
        ({}, [150, 200, 100, 390, 5]),  # four groups of clips, and a step for each layer
    ],
)
def test_fused_conformer_layers_give_each_clip_the_bits_that_their_parts_give_it(library, changes, frames):
    encoder = fused(ConformerEncoder(replace(CONFORMER, **changes), RandomWeights()), library)
    assert encoder.fused
    samples = [320 * count for count in frames]
    audio = torch.randn(len(frames), max(samples))
    together = encoder(audio, samples)
    with fusion.unfused(encoder):
        for found, clip, length, count in zip(together, audio, samples, frames, strict=True):
            assert torch.equal(found[:count], encoder(clip[None, :length], [length])[0])


def test_a_fused_conformer_gives_the_same_bits_with_more_threads_than_rows(library):
    config = replace(CONFORMER, layers=2, subsampling_factor=8)
    encoder, audio = fused(ConformerEncoder(config, RandomWeights()), library), torch.randn(2, 6400)
    expected = encoder(audio, [6400, 160])
    torch.set_num_threads(11)
    assert torch.equal(encoder(audio, [6400, 160]), expected)


@pytest.mark.parametrize(
    "changes", [{"context": (2, 2)}, {"global_tokens": 1}, {"conv_norm": "layer_norm"}, {"conv_kernel": 11}]
)
def test_a_conformer_that_the_fused_kernel_does_not_cover_runs_its_parts(library, changes):
    encoder = fused(ConformerEncoder(replace(CONFORMER, **changes), RandomWeights()), library)
    audio = torch.randn(1, 6400)
    with fusion.unfused(encoder):
        expected = encoder(audio, [6400])
    assert torch.equal(encoder(audio, [6400]), expected)


LABELS = 6


def random_head(embedding, hidden, joint, layers, durations=(), big_blanks=()):
    labels, inputs = LABELS, [embedding, hidden][:layers]
    gates = [
        (*torch.randn(4 * hidden, size + hidden).split([size, hidden], 1), torch.randn(4 * hidden))
        for size in inputs
    ]
    projection = torch.randn(joint, hidden) / hidden**0.5, torch.randn(joint)
    prediction = Prediction(torch.randn(labels, embedding), gates, *projection)
    weight = torch.randn(labels + len(durations), joint)
    output = Linear(weight - weight.mean(1, keepdim=True))  # so that no label always wins
    return TransducerHead(
        torch.nn.Identity(), prediction, output, labels - 1, "relu", durations, big_blanks, 3
    )


@pytest.mark.parametrize(("durations", "big_blanks"), [((), ()), ((0, 1, 2, 4), ()), ((), (2, 4))])
@pytest.mark.parametrize(("embedding", "hidden", "joint", "layers"), [(5, 17, 70, 1), (33, 9, 7, 2)])
def test_the_fused_search_finds_what_its_parts_find(
    library, durations, big_blanks, embedding, hidden, joint, layers
):
    head = random_head(embedding, hidden, joint, layers, durations, big_blanks)
    assert fused(head, library).fused
    frames, lengths = torch.randn(4, 70, joint) * 2, torch.tensor([9, 70, 0, 1])
    for bias in None, torch.rand(4, LABELS).sub(0.25).relu().log():
        batch = DecoderInput(frames, lengths, 70, bias=bias)
        found = at_once(decoder_for(head).decode_in_steps(batch))()
        with fusion.unfused(head):
            assert found == at_once(decoder_for(head).decode_in_steps(batch))()
        assert len(set(found[1].ids)) > 1


@pytest.mark.parametrize("name", ["cursor", "state", "record", "logprobs"])
def test_the_fused_search_refuses_a_buffer_that_it_would_overrun(library, name):
    search = fused(random_head(embedding=5, hidden=9, joint=7, layers=1), library).fused
    batch = torch.randn(2, 3, 7), torch.tensor([3, 1]), None
    buffers = {
        "cursor": torch.zeros(4, 2, dtype=torch.long),
        "state": torch.zeros(1, 2, 2, 9),
        "record": torch.zeros(4 * 5, 2, dtype=torch.long),
        "logprobs": torch.zeros(5, 2),
    }
    search(*batch, **buffers)
    for wrong in buffers[name].bfloat16(), buffers[name][..., :1].clone(), buffers[name].mT.contiguous().mT:
        with pytest.raises(RuntimeError, match=f"search's {name}"):
            search(*batch, **buffers | {name: wrong})
