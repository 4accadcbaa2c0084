"""Writes checkpoints of Parakeet TDT 0.6B and Jasper 10x5dr with random weights, in their published layouts.

Their text is nonsense. Their heads are fitted to the timed clip, so that decoding does as much work as it
does for a real model.
"""

import itertools
import json
import math
import string
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from kit import whisper_weights
from kit.context import Context, Finding, finding_from
from kit.state import RESIDUAL_GAIN, TOKENS_PER_SECOND, State
from portavox_models import checkpoints
from portavox_models.nn.features import mel_filters

# Added to the logits of TDT's durations 0 to 4. 0 is ruled out: a random model would repeat it for ever.
DURATION_BIASES = (-100.0, 0.5, 0.5, 0.0, -0.5)
SPACE_SHARE = 0.18  # the share of Jasper's characters that are spaces

# Layers, width, subsampling channels, the prediction network's width, and tokens.
PARAKEET_SIZES = {"full": (24, 1024, 256, 640, 8192), "small": (2, 128, 32, 64, 512)}
# Filters and kernel of each residual block, layers in each, and the filters of the last two.
JASPER_SIZES = {
    "full": (
        [size for size in [(256, 11), (384, 13), (512, 17), (640, 21), (768, 25)] for _ in "ab"],
        5,
        896,
        1024,
    ),
    "small": ([(64, 11), (96, 13)], 2, 96, 128),
}


def write_all(context: Context) -> Iterator[Finding]:
    torch.manual_seed(0)
    for name, write in (("parakeet", _parakeet), ("jasper", _jasper), ("whisper", whisper_weights.write)):
        (folder := context.work / name).mkdir()
        state = write(folder, context)
        yield finding_from(name, [], million_weights=sum(map(Tensor.numel, state.values())) / 1e6)


def _encoded(folder: Path, context: Context) -> Tensor:
    """Return the encoder's frames for the timed clip, from the checkpoint in `folder`."""
    audio = torch.from_numpy(context.clip())
    with torch.no_grad():
        encoded: Tensor = checkpoints.find(folder).build().encoder(audio[None], [len(audio)])
    return encoded[0]


def _parakeet(folder: Path, context: Context) -> State:
    """Write a Parakeet in transformers' layout, with the blank's bias set for a realistic token rate."""
    layers, dim, channels, hidden, tokens = PARAKEET_SIZES[context.size_name]
    state = conformer_state(layers, dim, channels)
    state.weight("encoder_projector", hidden, dim, bias=True)
    state.weight("decoder.embedding", tokens + 1, hidden)
    for layer, source in itertools.product(range(2), ("ih", "hh")):
        state[f"decoder.lstm.weight_{source}_l{layer}"] = torch.randn(4 * hidden, hidden) / math.sqrt(hidden)
        state[f"decoder.lstm.bias_{source}_l{layer}"] = torch.zeros(4 * hidden)
    state.weight("decoder.decoder_projector", hidden, hidden, bias=True)
    state.weight("joint.head", tokens + 1 + len(DURATION_BIASES), hidden, bias=True)
    for name, content in parakeet_files(layers, dim, channels, hidden, tokens).items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    save_file(state, folder / "model.safetensors")

    # The prediction network's output is small beside the encoder's, so the encoder's alone shows which
    # frames greedy decoding will visit.
    frames = state.standardise("encoder_projector", _encoded(folder, context))
    logits = state.standardise("joint.head", frames.relu())
    skips = (logits[:, tokens + 1 :] + torch.tensor(DURATION_BIASES)).argmax(1).tolist()
    visited = [0]
    while (frame := visited[-1] + skips[visited[-1]]) < len(frames):
        visited.append(frame)
    # Raise the blank's bias until a token beats it on only the wanted share of those frames.
    margins = logits[visited, :tokens].amax(1) - logits[visited, tokens]
    share = TOKENS_PER_SECOND["parakeet"] * context.size.clip_seconds / len(visited)
    state["joint.head.bias"][tokens:] += torch.tensor([margins.quantile(max(0, 1 - share)), *DURATION_BIASES])
    state.sharpen("joint.head")
    save_file(state, folder / "model.safetensors")
    return state


def conformer_state(layers: int, dim: int, channels: int) -> State:
    state = State()
    for index, shape in {
        0: (1, 3, 3),
        2: (1, 3, 3),
        3: (channels, 1, 1),
        5: (1, 3, 3),
        6: (channels, 1, 1),
    }.items():
        state.weight(f"encoder.subsampling.layers.{index}", channels, *shape, bias=True)
    state.weight("encoder.subsampling.linear", dim, channels * 16, gain=3, bias=True)
    for layer in (f"encoder.layers.{index}" for index in range(layers)):
        for name in ("feed_forward1", "self_att", "conv", "feed_forward2", "out"):
            state.norm(f"{layer}.norm_{name}", dim)
        for name in ("feed_forward1", "feed_forward2"):
            state.weight(f"{layer}.{name}.linear1", 4 * dim, dim)
            state.weight(f"{layer}.{name}.linear2", dim, 4 * dim, gain=RESIDUAL_GAIN)
        for name in ("q", "k", "v", "relative_k", "o"):
            state.weight(f"{layer}.self_attn.{name}_proj", dim, dim, gain=RESIDUAL_GAIN if name == "o" else 1)
        for name in "uv":
            state[f"{layer}.self_attn.bias_{name}"] = torch.randn(8, dim // 8) / 10
        state.weight(f"{layer}.conv.pointwise_conv1", 2 * dim, dim, 1)
        state.weight(f"{layer}.conv.depthwise_conv", dim, 1, 9)
        state.norm(f"{layer}.conv.norm", dim, batch=True)
        state.weight(f"{layer}.conv.pointwise_conv2", dim, dim, 1, gain=RESIDUAL_GAIN)
    return state


def parakeet_files(layers: int, dim: int, channels: int, hidden: int, tokens: int) -> dict[str, Any]:
    """Return the content of each JSON file by name. Keys that are left out default to Parakeet's values."""
    encoder = {"num_hidden_layers": layers, "hidden_size": dim, "intermediate_size": 4 * dim}
    encoder |= {"subsampling_conv_channels": channels, "num_mel_bins": 128}
    encoder |= dict.fromkeys(("attention_bias", "convolution_bias", "scale_input"), False)
    spellings = (
        each for size in (1, 2, 3) for each in itertools.product(string.ascii_lowercase, repeat=size)
    )
    pieces = itertools.islice((start + "".join(each) for each in spellings for start in ("▁", "")), tokens)
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    head = {"vocab_size": tokens + 1, "blank_token_id": tokens, "decoder_hidden_size": hidden}
    durations = range(tokens + 1, tokens + 1 + len(DURATION_BIASES))
    return {
        "config": {"model_type": "parakeet_tdt", "encoder_config": encoder, **head},
        "generation_config": {
            "decoder_start_token_id": tokens,
            "pad_token_id": tokens,
            "suppress_tokens": [*durations],
        },
        "preprocessor_config": {"feature_size": 128},
        "tokenizer": {
            "version": "1.0",
            "added_tokens": [],
            "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        },
    }


def _jasper(folder: Path, context: Context) -> State:
    """Write a Jasper in NeMo's layout, with the biases of space and blank set for realistic text."""
    body, repeat, wide, last = JASPER_SIZES[context.size_name]
    plain = {"repeat": 1, "stride": 1, "dilation": 1, "residual": False}
    dense = plain | {"repeat": repeat, "residual": True, "residual_dense": True}
    blocks = [
        plain | {"filters": body[0][0], "kernel": 11, "stride": 2},
        *(dense | {"filters": filters, "kernel": kernel} for filters, kernel in body),
        plain | {"filters": wide, "kernel": 29, "dilation": 2},
        plain | {"filters": last, "kernel": 1},
    ]
    characters, head = [" ", *string.ascii_lowercase, "'"], "decoder.decoder_layers.0"
    config = {
        "preprocessor": {"_target_": "AudioToMelSpectrogramPreprocessor"},
        "encoder": {"_target_": "ConvASREncoder", "activation": "relu", "jasper": blocks},
        "decoder": {"_target_": "ConvASRDecoder", "vocabulary": characters},
    }
    (folder / "model_config.yaml").write_text(json.dumps(config))
    state = _convolutions(blocks)
    state.weight(head, len(characters) + 1, last, 1, bias=True)
    torch.save(dict(state), folder / "model_weights.ckpt")

    logits = state.standardise(head, _encoded(folder, context))
    space = (logits[:, 1:-1].amax(1) - logits[:, 0]).quantile(SPACE_SHARE)
    logits[:, 0] += space
    best, labels = logits[:, :-1].max(1)
    margins = best - logits[:, -1]
    wanted = TOKENS_PER_SECOND["jasper"] * context.size.clip_seconds

    def count_error(blank: Tensor) -> float:
        """Return how far the number of characters is from the wanted one, with this bias on the blank."""
        return abs(int((labels.where(margins > blank, -1).unique_consecutive() >= 0).sum()) - wanted)

    state[f"{head}.bias"][[0, -1]] += torch.stack([space, min(margins, key=count_error)])
    state.sharpen(head)
    torch.save(dict(state), folder / "model_weights.ckpt")
    return state


def _convolutions(blocks: list[dict[str, int]]) -> State:
    state, widths = State(), [64]
    state["preprocessor.featurizer.fb"] = mel_filters(64, 512)[None]
    state["preprocessor.featurizer.window"] = torch.hann_window(320, periodic=False)
    for index, block in enumerate(blocks):
        name, filters = f"encoder.encoder.{index}", block["filters"]
        for layer in range(block["repeat"]):
            shape = filters, filters if layer else widths[-1], block["kernel"]
            state.weight(f"{name}.mconv.{4 * layer}.conv", *shape, gain=1.2)
            state.norm(f"{name}.mconv.{4 * layer + 1}", filters, batch=True)
        for source, width in enumerate(widths if block["residual"] else []):
            state.weight(f"{name}.res.{source}.0.conv", filters, width, 1, gain=math.sqrt(2 / len(widths)))
            state.norm(f"{name}.res.{source}.1", filters, batch=True)
        widths = [*widths, filters] if block["residual"] else [filters]
    return state
