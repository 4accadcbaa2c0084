"""Have NeMo write a full-size checkpoint with seeded random weights, for speed comparisons.

Usage: full_size.py {jasper10x5dr,parakeet-tdt-0.6b,parakeet-tdt-110m} OUT.nemo
The text these models produce is nonsense; only the amount of work is realistic.
"""

import argparse
import tempfile
from pathlib import Path

import common
import torch

TOKENS_PER_SECOND = 4.5
JASPER_BODY = [b for b in [(256, 11), (384, 13), (512, 17), (640, 21), (768, 25)] for _ in range(2)]
MODELS = {  # name: (config, vocabulary size)
    "jasper10x5dr": (common.conv_ctc_config((256, 11), JASPER_BODY, 5, (896, 29), 1024), None),
    "parakeet-tdt-0.6b": (
        common.transducer_config(
            "tdt", 128, {"n_layers": 24, "d_model": 1024, "use_bias": False, "xscaling": False}, 640, 640, 2
        ),
        8192,
    ),
    "parakeet-tdt-110m": (
        common.transducer_config(
            "tdt", 80, {"n_layers": 17, "d_model": 512, "xscaling": False}, 640, 640, ctc=True
        ),
        1024,
    ),
}


def standardise(layer, inputs):
    """Rescale a Linear so that its outputs on `inputs` have zero means and unit overall variance."""
    outputs = layer(inputs)
    mean = outputs.mean(0)
    scale = (outputs - mean).std()
    layer.weight /= scale
    layer.bias.copy_((layer.bias - mean) / scale)


def count_tokens(model, encoded, lengths):
    hypotheses = model.decoding.rnnt_decoder_predictions_tensor(encoded, lengths, return_hypotheses=True)
    return sum(len(h.y_sequence) for h in hypotheses)


def tune_joint(model, waves):
    """Make the joint's output depend on the audio, then bisect the blank's bias to reach the token rate."""
    each = [common.encode(model, [wave])[2][0].T for wave in waves]
    frames, (padded, lengths) = torch.cat(each), common.pad(each)
    encoded, seconds = padded.transpose(1, 2), sum(map(len, waves)) / common.RATE
    output, blank = model.joint.joint_net[-1], model.decoder.blank_idx
    standardise(model.joint.enc, frames)
    standardise(output, torch.relu(model.joint.enc(frames)))
    output.bias[blank + 1 :] += torch.tensor([-1.5, 0.3, 0.5, 0.0, 0.0])  # duration 0 is rare
    base, low, high = output.bias[blank].item(), 0.0, 8.0
    for _ in range(9):
        middle = (low + high) / 2
        output.bias[blank] = base + middle
        if count_tokens(model, encoded, lengths) > TOKENS_PER_SECOND * seconds:
            low = middle
        else:
            high = middle


@torch.no_grad()
def report(model, waves):
    """Print activation sizes, and token rates, on inputs run one at a time."""
    sizes = []
    blocks = model.encoder.layers if hasattr(model, "joint") else model.encoder.encoder

    def watch(_module, _inputs, out):
        out = out if torch.is_tensor(out) else out[0][-1]
        assert out.isfinite().all()
        sizes.append((out.square().mean().sqrt().item(), out.abs().max().item()))

    hooks = [block.register_forward_hook(watch) for block in blocks]
    for wave in waves:
        encoded, lengths = common.encode(model, [wave])[2:]
        if hasattr(model, "joint"):
            seconds = len(wave) / common.RATE
            print(
                f"{seconds:.1f} s of speech: {count_tokens(model, encoded, lengths) / seconds:.1f} tokens/s"
            )
    for hook in hooks:
        hook.remove()
    rms, peaks = zip(*sizes, strict=True)
    print(
        f"{sum(p.numel() for p in model.parameters()):,} parameters; "
        f"block output RMS {min(rms):.2f} to {max(rms):.2f}, peak {max(peaks):.1f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=MODELS)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    config, vocabulary = MODELS[args.name]
    clips = common.load_clips()
    waves = [clip.audio for clip in clips]
    speech = torch.cat(waves)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        if vocabulary:
            common.write_tokenizer(folder, common.invented_sentences(5000), vocabulary)
        model = common.build(config, folder)
        common.calibrate_batch_norm(model, [torch.cat(waves[:5])])
        if vocabulary:
            assert model.tokenizer.vocab_size == vocabulary
            with torch.no_grad():
                tune_joint(model, [speech, *waves])
        report(model, [waves[3], waves[5], torch.cat(waves[::-1])])
        model.save_to(str(args.out.resolve()))


if __name__ == "__main__":
    main()
