"""Have NeMo or transformers write a streaming model with random weights, and record its answers.

Usage: streaming_models.py OUT_FOLDER {nemo,transformers} {english,multilingual} {small,full}
The full size is that of the published Nemotron models. Each latency has a case, and the languages take turns.
"""

import itertools
import json
import sys
import tempfile
from pathlib import Path

import soundfile
import torch
from safetensors.torch import save_file
from transformers_models import NEMO, PARAKEET, randomized

CONTEXTS = {"english": (70, [13, 6, 1, 0]), "multilingual": (56, [3, 0, 6, 13])}
SIZES = {"small": (2, 32, 2, 8, 24), "full": (24, 1024, 8, 256, 640)}  # layers, dim, heads, channels, joint
PROMPTS = {"en-US": 0, "en": 0, "de-DE": 9, "de": 9, "ja-JP": 10, "nb-NO": 103, "sw-KE": 48, "auto": 101}
TAGS = ["<en-US>", "<de-DE>", "<ja-JP>", "<nb-NO>"]
LANGUAGES = {"english": [None], "multilingual": ["de", None, "en"]}
CLIPS = ["clip4.flac", "clip5.flac", "clip6.flac"]  # together they are longer than the left context
TOKEN_SHARE = 0.3  # of frames, at which a token beats the blank


def speech():
    return torch.cat(
        [torch.from_numpy(soundfile.read(NEMO / "clips" / name, dtype="float32")[0]) for name in CLIPS]
    )


def fit_head(project, output, frames, blank):
    """Make the joint follow the audio, since a random encoder's frames are nearly alike."""
    outputs = frames @ project.weight.T
    scale = 4 / outputs.std(0).mean()
    project.weight *= scale
    project.bias.copy_(-outputs.mean(0) * scale)
    logits = output(project(frames).relu())
    output.bias[blank] += (logits[:, :blank].amax(1) - logits[:, blank]).quantile(1 - TOKEN_SHARE)


def by_nemo(path, kind, size):
    """Write the model, and return a function from a lookahead and a language to the frames and token ids."""
    import common
    from nemo.collections.asr import models
    from omegaconf import OmegaConf

    (left, lookaheads), (layers, dim, heads, channels, joint) = CONTEXTS[kind], SIZES[size]
    encoder = {"n_layers": layers, "d_model": dim, "n_heads": heads, "subsampling_conv_channels": channels}
    encoder |= {"causal_downsampling": True, "conv_context_size": "causal", "conv_norm_type": "layer_norm"}
    encoder |= {
        "att_context_size": [[left, each] for each in lookaheads],
        "use_bias": False,
        "xscaling": False,
    }
    encoder |= {"att_context_style": "chunked_limited"}
    config = common.transducer_config("rnnt", 128, encoder, joint, joint, lstm_layers=2, normalize="NA")
    config["decoding"]["greedy"]["max_symbols"] = 2
    model_class = models.EncDecRNNTBPEModel
    if kind == "multilingual":
        config["model_defaults"] |= {"initialize_prompt_feature": True, "prompt_dictionary": PROMPTS}
        model_class = models.EncDecRNNTBPEModelWithPrompt
    with tempfile.TemporaryDirectory() as folder:
        common.write_tokenizer(folder, common.invented_sentences(200), 96, symbols=TAGS)
        config["tokenizer"]["dir"] = folder
        model = model_class(OmegaConf.create(config)).eval()
        model.cfg.tokenizer.dir = "tokenizers/spe"
        if size == "small":
            for part in model.encoder, model.decoder, model.joint:
                randomized(part)
        audio, samples = common.pad([speech()])

        def prompted(language):
            prompt = {"prompt_indices": torch.tensor([PROMPTS[language or "auto"]])}
            return model(
                input_signal=audio, input_signal_length=samples, **prompt if kind != "english" else {}
            )

        fit_head(model.joint.enc, model.joint.joint_net[-1], prompted(None)[0][0].T, model.decoder.blank_idx)
        model.save_to(str(path.with_suffix(".nemo")))

    def answer(lookahead, language):
        model.encoder.set_default_att_context_size([left, lookahead])
        frames = []
        with model.encoder.register_forward_hook(lambda _, inputs, outputs: frames.append(outputs)):
            [best] = model.decoding.rnnt_decoder_predictions_tensor(
                *prompted(language), return_hypotheses=True
            )
        [(encoded, lengths)] = frames
        return encoded[0, :, : lengths[0]].T, best.y_sequence.tolist()

    return answer


def by_transformers(path, kind, size):
    """Do as `by_nemo` does."""
    import transformers

    (left, lookaheads), (layers, dim, heads, channels, joint) = CONTEXTS[kind], SIZES[size]
    encoder = {"num_hidden_layers": layers, "hidden_size": dim, "intermediate_size": 4 * dim}
    encoder |= {"num_attention_heads": heads, "subsampling_conv_channels": channels, "num_mel_bins": 128}
    encoder |= {"sliding_window": left + 1, "default_num_lookahead_tokens": lookaheads[0]}
    encoder |= dict.fromkeys(("attention_bias", "convolution_bias", "scale_input"), kind == "english")
    head = {"vocab_size": 97, "blank_token_id": 96, "decoder_hidden_size": joint, "max_symbols_per_step": 2}
    family, prompts = "NemotronAsrStreaming", {}
    if kind == "multilingual":
        family, prompts = "Nemotron3_5Asr", {"prompt_dictionary": PROMPTS}
        head["prompt_intermediate_size"] = 2 * dim
    config = getattr(transformers, f"{family}Config")(encoder_config=encoder, **head)
    model = getattr(transformers, f"{family}ForRNNT")(config).eval()
    if size == "small":
        randomized(model)
    model.generation_config.decoder_start_token_id = 96
    processor = getattr(transformers, f"{family}Processor")(
        transformers.NemotronAsrStreamingFeatureExtractor(feature_size=128),
        transformers.AutoTokenizer.from_pretrained(PARAKEET),
        supported_num_lookahead_tokens=lookaheads,
        **prompts,
    )

    def inputs(language):
        return processor(speech(), sampling_rate=16000, **{"language": language or "auto"} if prompts else {})

    frames = []
    with model.encoder_projector.register_forward_pre_hook(lambda _, given: frames.extend(given)):
        model.get_audio_features(**inputs(None))
    fit_head(model.encoder_projector, model.joint.head, frames[0][0], 96)
    model.save_pretrained(path)
    processor.save_pretrained(path)

    def answer(lookahead, language):
        processor.set_num_lookahead_tokens(lookahead)
        outputs = []
        with model.encoder.register_forward_hook(lambda _, given, output: outputs.append(output)):
            ids = model.generate(**inputs(language), max_new_tokens=1000).sequences[0].tolist()
        encoded = outputs[0].last_hidden_state[0, : outputs[0].attention_mask.sum()]
        return encoded, [id for id in ids if id < 96]

    return answer


@torch.no_grad()
def main(folder, library, kind, size):
    torch.manual_seed(0)
    name = f"nemotron_{kind}"
    answer = {"nemo": by_nemo, "transformers": by_transformers}[library](folder / name, kind, size)
    encodings, cases = {}, []
    for lookahead, language in zip(CONTEXTS[kind][1], itertools.cycle(LANGUAGES[kind])):
        latency_ms = 80 * (lookahead + 1)
        frames, ids = answer(lookahead, language)
        encodings[str(latency_ms)] = frames.contiguous()
        cases.append({"latency_ms": latency_ms, "language": language, "ids": ids})
    save_file(encodings, folder / f"{name}.safetensors")
    (folder / f"{name}.json").write_text(json.dumps({"clips": CLIPS, "cases": cases}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
