"""Have NeMo write small checkpoints with the options that the fixtures lack, and record its answers.

Usage: variants.py OUT_FOLDER
"""

import sys
import tempfile
from pathlib import Path

import common
import torch
from full_size import standardise
from omegaconf import OmegaConf
from reference import record


def changed(config, **sections):
    return OmegaConf.to_container(OmegaConf.merge(config, sections))


def conformer(kind="rnnt", mels=80, ctc=False, **encoder):
    sizes = {"n_layers": 3, "d_model": 40, "n_heads": 2, "subsampling_conv_channels": 12}
    return common.transducer_config(kind, mels, sizes | encoder, 24, 36, 3, ctc=ctc)


def jasper(separable=False):
    return common.conv_ctc_config((24, 11), [(28, 7), (32, 13), (20, 21)], 2, (36, 29), 40, separable)


def under_subword_ctc(config):
    decoder = {
        "_target_": common.MODULES + "ConvASRDecoder",
        "feat_in": 40,
        "num_classes": -1,
        "vocabulary": [],
    }
    kept = {name: config[name] for name in ("sample_rate", "preprocessor", "encoder")}
    return kept | {"tokenizer": {"dir": None, "type": "bpe"}, "decoder": decoder}


def with_characters(config):
    return {name: value for name, value in config.items() if name != "tokenizer"} | {
        "labels": common.CHARACTERS
    }


def citrinet():
    config = jasper(separable=True)
    first, *body, _, _ = blocks = config["encoder"]["jasper"]
    for block in blocks:
        block.update(se=True, se_context_size=-1, se_reduction_ratio=4, kernel_size_factor=0.75)
    first["stride"] = [1]
    for block in body:
        block.update(stride=[2], stride_last=True, residual_mode="stride_add")
    return under_subword_ctc(changed(config, encoder={"activation": "swish"}))


def mixed_residuals():
    config = jasper()
    config["encoder"]["jasper"][3].update(kernel=[8], dilation=[3], residual=False, residual_dense=False)
    return config


def jasper_transducer():
    convolutional = {name: jasper()[name] for name in ("preprocessor", "encoder")}
    return conformer("tdt") | convolutional


VARIANTS = {
    "jasper_mixed_residuals": mixed_residuals(),
    "jasper_tdt": jasper_transducer(),
    "quartznet_other_features": changed(
        jasper(separable=True),
        preprocessor={
            "normalize": "all_features",
            "window": "hamming",
            "window_size": 0.032,
            "window_stride": 0.008,
            "n_fft": None,
            "preemph": None,
            "lowfreq": 60,
            "highfreq": 7000,
            "mag_power": 1.0,
            "log_zero_guard_type": "clamp",
            "log_zero_guard_value": "eps",
            "pad_value": -3.0,
        },
    ),
    "citrinet": citrinet(),
    "conformer_ctc": under_subword_ctc(
        conformer(subsampling="striding", subsampling_factor=4, untie_biases=False)
    ),
    "fastconformer_ctc_projected": under_subword_ctc(
        conformer(d_model=32, feat_out=40, ff_expansion_factor=2)
    ),
    "characters_hybrid": changed(
        with_characters(conformer(ctc=True, subsampling_factor=2)),
        aux_ctc={"decoder": {"feat_in": 40, "num_classes": 28, "vocabulary": common.CHARACTERS}},
    ),
    "local_attention": conformer(
        "tdt", ctc=True, self_attention_model="rel_pos_local_attn", att_context_size=[6, 6], global_tokens=1
    ),
    "limited_context": conformer(
        att_context_size=[9, 2], conv_context_size=[6, 2], conv_norm_type="layer_norm"
    ),
    "causal_striding": conformer(
        subsampling="striding",
        subsampling_factor=4,
        causal_downsampling=True,
        conv_context_size="causal",
        att_context_size=[12, 3],
        att_context_style="chunked_limited",
        use_bias=False,
    ),
    "other_joint": changed(
        conformer(mels=64),
        joint={"jointnet": {"activation": "tanh", "dropout": 0.0}},
        decoder={"blank_as_pad": False},
        decoding={"strategy": "greedy", "greedy": {"max_symbols": 3}},
    ),
    "other_durations": changed(
        conformer("tdt", mels=128),
        joint={"num_extra_outputs": 4, "jointnet": {"activation": "sigmoid"}},
        loss={"tdt_kwargs": {"durations": [0, 1, 2, 5]}},
    ),
    "three_big_blanks": changed(
        conformer("multiblank"),
        joint={"num_extra_outputs": 3},
        decoding={"strategy": "greedy"},
        loss={"multiblank_rnnt_kwargs": {"big_blank_durations": [2, 4, 8]}},
    ),
}


@torch.no_grad()
def randomize(model, waves):
    """Randomise the weights, and make the heads' outputs depend on the audio.

    Biases start at zero and scales at one, where a mistake in applying them would not show.
    """
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1 or "pos_bias" in name:
            parameter += 0.2 * torch.randn_like(parameter)
    common.calibrate_batch_norm(model, waves)
    frames = common.encode(model, [torch.cat(waves)])[2][0].T
    if hasattr(model, "joint"):
        output, extra = model.joint.joint_net[-1], model.joint.num_extra_outputs
        standardise(model.joint.enc, frames)
        standardise(output, model.joint.joint_net[0](model.joint.enc(frames)))
        tdt = model.cfg.loss.loss_name == "tdt"
        output.bias[-1 - extra if tdt else -1] += 2.0  # the blank
    else:
        output = model.decoder.decoder_layers[0]
        output.bias.copy_(-output.weight[:, :, 0] @ frames.mean(0))


def main(folder):
    waves = [clip.audio for clip in common.load_clips()]
    for index, (name, config) in enumerate(VARIANTS.items()):
        torch.manual_seed(index)
        with tempfile.TemporaryDirectory() as tokenizer:
            kind = ("bpe", "unigram")[index % 2]
            common.write_tokenizer(tokenizer, common.invented_sentences(200), 120, kind)
            model = common.build(config, tokenizer)
            randomize(model, waves)
            model.save_to(str(folder / f"{name}.nemo"))
        record(folder / f"{name}.nemo", folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
