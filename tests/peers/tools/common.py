"""Build NeMo models from configs that follow its examples. The tools here run in NeMo's environment."""

import csv
import io
import random
from dataclasses import dataclass
from pathlib import Path

import sentencepiece
import soundfile
import torch
from nemo.collections.asr import models
from nemo.utils import logging
from omegaconf import OmegaConf

logging.setLevel(logging.ERROR)

ROOT = Path(__file__).resolve().parents[2] / "fixtures/nemo"
RATE = 16000
MODULES = "nemo.collections.asr.modules."
CHARACTERS = list(" abcdefghijklmnopqrstuvwxyz'")
DURATIONS = [0, 1, 2, 3, 4]


@dataclass
class Clip:
    path: Path
    text: str  # lower case, no punctuation but the apostrophe
    written: str  # with capitals and punctuation
    audio: torch.Tensor


def load_clips():
    folder = ROOT / "clips"
    with (folder / "transcripts.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    return [
        Clip(
            folder / r["file"],
            r["text"],
            r["written"],
            torch.from_numpy(soundfile.read(folder / r["file"], dtype="float32")[0]),
        )
        for r in rows
    ]


def pad(rows):
    """Stack 1-D tensors with zero padding; also return their lengths."""
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), torch.tensor([len(r) for r in rows])


def invented_sentences(count):
    """Return pronounceable nonsense, enough to train a vocabulary of thousands of pieces."""
    rng = random.Random(0)
    syllables = [
        a + b + c for a in "bcdfghjklmnpqrstvwxyz" for b in "aeiou" for c in ("", "n", "r", "s", "t")
    ]

    def word():
        return "".join(rng.choices(syllables, k=rng.randint(1, 3)))

    return [" ".join(word() for _ in range(10)).capitalize() + rng.choice(".,?") for _ in range(count)]


def write_tokenizer(folder, sentences, size, kind="bpe", symbols=(), **more):
    """Train SentencePiece and write the three files that NeMo expects in a tokenizer folder."""
    blob = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=blob,
        vocab_size=size,
        model_type=kind,
        character_coverage=1.0,
        bos_id=-1,
        eos_id=-1,
        user_defined_symbols=list(symbols),
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **more,
    )
    sp = sentencepiece.SentencePieceProcessor(model_proto=blob.getvalue())
    pieces = [sp.id_to_piece(i) for i in range(len(sp))]
    folder = Path(folder)
    (folder / "tokenizer.model").write_bytes(blob.getvalue())
    (folder / "tokenizer.vocab").write_text(
        "".join(f"{p}\t{sp.get_score(i):g}\n" for i, p in enumerate(pieces))
    )
    wordpieces = [(p[1:] or p) if p.startswith("▁") else "##" + p for p in pieces[1:]]
    (folder / "vocab.txt").write_text("\n".join(wordpieces) + "\n")


def preprocessor(mels, window_size, **more):
    return {
        "_target_": MODULES + "AudioToMelSpectrogramPreprocessor",
        "sample_rate": RATE,
        "normalize": "per_feature",
        "window_size": window_size,
        "window_stride": 0.01,
        "window": "hann",
        "features": mels,
        "n_fft": 512,
        "frame_splicing": 1,
        "dither": 1e-5,
        **more,
    }


def training_sections(**more):
    """Return the training sections that published configs keep. NeMo's transcribe() reads validation_ds."""
    data = {"manifest_filepath": None, "sample_rate": RATE, "batch_size": 16, **more}
    return {
        "train_ds": {**data, "shuffle": True},
        "validation_ds": {**data, "shuffle": False},
        "optim": {"name": "adamw", "lr": 1e-4, "betas": [0.9, 0.98], "weight_decay": 1e-3},
    }


def conv_ctc_config(prologue, body, repeat, epilogue, head, separable=False):
    """Jasper (dense residuals) or QuartzNet (separable). Blocks are given as (filters, kernel)."""

    def block(filters, kernel, repeat=1, stride=1, dilation=1, residual=False, **more):
        return dict(
            filters=filters,
            repeat=repeat,
            kernel=[kernel],
            stride=[stride],
            dilation=[dilation],
            dropout=0.0 if separable else 0.2,
            residual=residual,
            **more,
        )

    style = {"separable": True} if separable else {}
    body_style = style or {"residual_dense": True}
    blocks = [block(*prologue, stride=2, **style)]
    blocks += [block(*b, repeat=repeat, residual=True, **body_style) for b in body]
    blocks += [block(*epilogue, dilation=2, **style), block(head, 1)]
    return {
        "sample_rate": RATE,
        "labels": CHARACTERS,
        **training_sections(labels=CHARACTERS),
        "preprocessor": preprocessor(64, 0.02),
        "spec_augment": {
            "_target_": MODULES + "SpectrogramAugmentation",
            "rect_freq": 50,
            "rect_masks": 5,
            "rect_time": 120,
        },
        "encoder": {
            "_target_": MODULES + "ConvASREncoder",
            "feat_in": 64,
            "activation": "relu",
            "conv_mask": True,
            "jasper": blocks,
        },
        "decoder": {
            "_target_": MODULES + "ConvASRDecoder",
            "feat_in": head,
            "num_classes": len(CHARACTERS),
            "vocabulary": CHARACTERS,
        },
    }


def transducer_config(kind, mels, encoder, pred, joint, lstm_layers=1, ctc=False, normalize="per_feature"):
    """Build a config for `kind` rnnt, tdt or multiblank. `encoder` overrides the FastConformer settings."""
    config = {
        "sample_rate": RATE,
        "compute_eval_loss": False,
        "log_prediction": True,
        "rnnt_reduction": "mean_volume",
        "skip_nan_grad": False,
        **training_sections(use_start_end_token=False),
        "model_defaults": {"enc_hidden": encoder["d_model"], "pred_hidden": pred, "joint_hidden": joint},
        "tokenizer": {"dir": None, "type": "bpe"},
        "preprocessor": preprocessor(mels, 0.025, normalize=normalize, log=True, pad_to=0, pad_value=0.0),
        "spec_augment": {
            "_target_": MODULES + "SpectrogramAugmentation",
            "freq_masks": 2,
            "time_masks": 10,
            "freq_width": 27,
            "time_width": 0.05,
        },
        "encoder": {
            "_target_": MODULES + "ConformerEncoder",
            "feat_in": mels,
            "feat_out": -1,
            "subsampling": "dw_striding",
            "subsampling_factor": 8,
            "subsampling_conv_channels": 256,
            "causal_downsampling": False,
            "reduction": None,
            "reduction_position": None,
            "reduction_factor": 1,
            "ff_expansion_factor": 4,
            "self_attention_model": "rel_pos",
            "n_heads": 8,
            "att_context_size": [-1, -1],
            "att_context_style": "regular",
            "xscaling": True,
            "untie_biases": True,
            "pos_emb_max_len": 5000,
            "conv_kernel_size": 9,
            "conv_norm_type": "batch_norm",
            "conv_context_size": None,
            "dropout": 0.1,
            "dropout_pre_encoder": 0.1,
            "dropout_emb": 0.0,
            "dropout_att": 0.1,
            "stochastic_depth_drop_prob": 0.0,
            "stochastic_depth_mode": "linear",
            "stochastic_depth_start_layer": 1,
            **encoder,
        },
        "decoder": {
            "_target_": MODULES + "RNNTDecoder",
            "normalization_mode": None,
            "random_state_sampling": False,
            "blank_as_pad": True,
            "prednet": {"pred_hidden": pred, "pred_rnn_layers": lstm_layers, "t_max": None, "dropout": 0.2},
        },
        "joint": {
            "_target_": MODULES + "RNNTJoint",
            "log_softmax": None,
            "preserve_memory": False,
            "fuse_loss_wer": True,
            "fused_batch_size": 4,
            "jointnet": {"joint_hidden": joint, "activation": "relu", "dropout": 0.2},
        },
        "decoding": {
            "strategy": "greedy_batch",
            "greedy": {"max_symbols": 10},
            "beam": {
                "beam_size": 2,
                "return_best_hypothesis": False,
                "score_norm": True,
                "tsd_max_sym_exp": 50,
                "alsd_max_target_len": 2.0,
            },
        },
        "loss": {"loss_name": "default", "warprnnt_numba_kwargs": {"fastemit_lambda": 0.0, "clamp": -1.0}},
    }
    plain = {"fastemit_lambda": 0.0, "clamp": -1.0}
    if kind == "tdt":
        config["model_defaults"].update(tdt_durations=DURATIONS, num_tdt_durations=len(DURATIONS))
        config["joint"]["num_extra_outputs"] = len(DURATIONS)
        config["decoding"].update(model_type="tdt", durations=DURATIONS)
        config["loss"] = {
            "loss_name": "tdt",
            "tdt_kwargs": {**plain, "durations": DURATIONS, "sigma": 0.02, "omega": 0.1},
        }
    elif kind == "multiblank":
        config["joint"]["num_extra_outputs"] = 2
        config["decoding"].update(model_type="multiblank", big_blank_durations=[2, 4])
        config["loss"] = {
            "loss_name": "multiblank_rnnt",
            "multiblank_rnnt_kwargs": {**plain, "big_blank_durations": [2, 4], "sigma": 0.05},
        }
    if ctc:
        config["aux_ctc"] = {
            "ctc_loss_weight": 0.3,
            "use_cer": False,
            "ctc_reduction": "mean_batch",
            "decoder": {
                "_target_": MODULES + "ConvASRDecoder",
                "feat_in": None,
                "num_classes": -1,
                "vocabulary": [],
            },
            "decoding": {"strategy": "greedy"},
        }
        config["interctc"] = {"loss_weights": [], "apply_at_layers": []}
    return config


def build(config, tokenizer_dir=None):
    """Instantiate the NeMo class that fits the config."""
    config = OmegaConf.create(config)
    kind = "HybridRNNTCTC" if "aux_ctc" in config else "RNNT" if "joint" in config else "CTC"
    if "tokenizer" not in config:
        return getattr(models, f"EncDec{kind}Model")(config)
    config.tokenizer.dir = str(tokenizer_dir)
    model = getattr(models, "EncDecCTCModelBPE" if kind == "CTC" else f"EncDec{kind}BPEModel")(config)
    model.cfg.tokenizer.dir = "tokenizers/spe"  # a stale training path, as in published checkpoints
    return model


def encode(model, waves):
    """Waveforms -> features, their lengths, encoder output [B, D, T], its lengths."""
    audio, samples = pad(waves)
    features, frames = model.preprocessor(input_signal=audio, length=samples)
    return (features, frames, *model.encoder(audio_signal=features, length=frames))


def batch_norms(model):
    return [m for m in model.modules() if isinstance(m, torch.nn.BatchNorm1d)]


@torch.no_grad()
def calibrate_batch_norm(model, waves):
    """Set all running statistics to those of one batch."""
    model.eval()
    for norm in batch_norms(model):
        norm.train()
        norm.momentum = 1.0
    encode(model, waves)
    model.eval()
