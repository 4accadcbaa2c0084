"""Writes a checkpoint of Nemotron's English streaming model with random weights, in transformers' layout."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import save_file

from kit.context import Context, Finding, finding_from
from kit.state import TOKENS_PER_SECOND, State
from kit.weights import PARAKEET_SIZES, conformer_state, parakeet_files
from portavox_models import checkpoints
from portavox_models.results import SAMPLE_RATE, Waveform

FOLDER = "nemotron"
TOKENS = 1024
LOOKAHEAD_FRAMES = [6, 13, 1, 0]  # the first, for 560 ms, is the default
BANDS = 17  # of 128 mels after causal subsampling


def write_step(context: Context) -> Iterator[Finding]:
    state = write(context.work / FOLDER, context.size_name, context.clip())
    yield finding_from(FOLDER, [], million_weights=sum(each.numel() for each in state.values()) / 1e6)


def write(folder: Path, size_name: str, speech: Waveform) -> State:
    """Write the model, with its head fitted to give a realistic number of tokens for this speech."""
    torch.manual_seed(0)
    layers, dim, channels, hidden, _ = PARAKEET_SIZES[size_name]
    state = _encoder(layers, dim, channels)
    state.weight("encoder_projector", hidden, dim, bias=True)
    state.weight("decoder.embedding", TOKENS + 1, hidden)
    for layer, source in itertools.product(range(2), ("ih", "hh")):
        state[f"decoder.lstm.weight_{source}_l{layer}"] = torch.randn(4 * hidden, hidden) * hidden**-0.5
        state[f"decoder.lstm.bias_{source}_l{layer}"] = torch.zeros(4 * hidden)
    state.weight("decoder.decoder_projector", hidden, hidden, bias=True)
    state.weight("joint.head", TOKENS + 1, hidden, bias=True)

    files = parakeet_files(layers, dim, channels, hidden, TOKENS)
    del files["generation_config"]
    # A random model would repeat each token until it reached the limit for a frame.
    files["config"] |= {"model_type": "nemotron_asr_streaming", "max_symbols_per_step": 1}
    files["config"]["encoder_config"] |= {
        "default_num_lookahead_tokens": LOOKAHEAD_FRAMES[0],
        "supported_num_lookahead_tokens": LOOKAHEAD_FRAMES,
    }
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    save_file(state, folder / "model.safetensors")

    with torch.no_grad():
        [encoded] = checkpoints.find(folder).build().encoder(torch.from_numpy(speech)[None], [len(speech)])
    logits = state.standardise("joint.head", state.standardise("encoder_projector", encoded).relu())
    margins = logits[:, :TOKENS].amax(1) - logits[:, TOKENS]
    share = TOKENS_PER_SECOND["parakeet"] * len(speech) / SAMPLE_RATE / len(margins)
    state["joint.head.bias"][TOKENS] += margins.quantile(1 - share)
    state.sharpen("joint.head")
    save_file(state, folder / "model.safetensors")
    return state


def _encoder(layers: int, dim: int, channels: int) -> State:
    """Return Parakeet's encoder, with Nemotron's subsampling and a LayerNorm in each convolution module."""
    state = State(
        (name, tensor)
        for name, tensor in conformer_state(layers, dim, channels).items()
        if not any(part in name for part in ("subsampling", "running_", "num_batches"))
    )
    state.weight("encoder.subsampling.conv_in", channels, 1, 3, 3, bias=True)
    for stage in ("encoder.subsampling.layers.0", "encoder.subsampling.layers.1"):
        state.weight(f"{stage}.depthwise_conv", channels, 1, 3, 3, bias=True)
        state.weight(f"{stage}.pointwise_conv", channels, channels, 1, 1, bias=True)
    state.weight("encoder.subsampling.linear", dim, channels * BANDS, gain=3, bias=True)
    return state
