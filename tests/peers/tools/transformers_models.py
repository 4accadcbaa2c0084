"""Have transformers write small models in each of its layouts, and record its answers and the starter's.

Usage: transformers_models.py OUT_FOLDER
"""

import json
import shutil
import sys
from pathlib import Path

import soundfile
import torch
import transformers
from safetensors.torch import save_file

NEMO = Path(__file__).resolve().parents[2] / "fixtures/nemo"
PARAKEET = NEMO / "fastconformer_tdt_hf"
STARTER = "facebook/wav2vec2-base-960h"
FINE_TUNED = [*"abcdefghijklmnopqrstuvwxyzé|", "[UNK]", "[PAD]"]  # a usual vocabulary, with the blank last


def randomized(model):
    """Give the model larger random weights. With the default ones, its layers would hardly matter."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                noise = torch.randn_like(tensor) * (0.2 if tensor.dim() == 1 else tensor[0].numel() ** -0.5)
                tensor += noise.abs() if "running_var" in name else noise
    return model.eval()


@torch.no_grad()
def record(model, processor, folder, name):
    encodings, results = {}, []
    for path in sorted((NEMO / "clips").glob("*.flac"))[1::2]:
        audio = soundfile.read(path, dtype="float32")[0]
        inputs = processor.feature_extractor(audio, sampling_rate=16000, return_tensors="pt")
        if model.config.model_type == "wav2vec2":
            encoded, ids = model.wav2vec2(**inputs).last_hidden_state[0], model(**inputs).logits.argmax(-1)[0]
            silent = set(processor.tokenizer.all_special_ids) - {processor.tokenizer.word_delimiter_token_id}
            ids = [id for id in ids.unique_consecutive().tolist() if id not in silent]
            text = " ".join(processor.tokenizer.decode(ids, group_tokens=False).lower().split())
            results.append({"file": path.name, "text": text})
        else:
            output = model.encoder(**inputs)
            encoded = output.last_hidden_state[0, : output.attention_mask.sum()]
            if model.config.model_type == "parakeet_ctc":
                ids = model.generate(**inputs)[0].unique_consecutive()
            else:
                ids = model.generate(**inputs, max_new_tokens=1000).sequences[0]
            results.append({"file": path.name, "ids": [id for id in ids.tolist() if id < 96]})
        encodings[path.name] = encoded.contiguous()
    save_file(encodings, folder / f"{name}.safetensors")
    (folder / f"{name}.json").write_text(json.dumps(results))


def wav2vec2(folder, name, shards, **options):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_hidden_layers": 2}
    config = transformers.Wav2Vec2Config(
        **sizes, conv_dim=[16] * 7, num_conv_pos_embedding_groups=4, vocab_size=32, pad_token_id=29, **options
    )
    model = randomized(transformers.Wav2Vec2ForCTC(config))
    (folder / name).mkdir(exist_ok=True)
    (folder / name / "vocab.json").write_text(json.dumps({token: id for id, token in enumerate(FINE_TUNED)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(
        folder / name / "vocab.json", unk_token="[UNK]", pad_token="[PAD]"
    )
    processor = transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), tokenizer)
    model.save_pretrained(folder / name, max_shard_size="40KB" if shards else "1GB")
    processor.save_pretrained(folder / name)
    if not shards:  # as transformers wrote it until 2023
        (folder / name / "model.safetensors").unlink()
        torch.save(model.state_dict(), folder / name / "pytorch_model.bin")
    record(model, processor, folder, name)


@torch.no_grad()
def follow_the_audio(layer, encoder, processor):
    """Centre and scale the layer after the encoder, because a random encoder's frames are nearly alike."""
    audio = soundfile.read(NEMO / "clips/clip6.flac", dtype="float32")[0]
    inputs = processor.feature_extractor(audio, sampling_rate=16000, return_tensors="pt")
    outputs = encoder(**inputs).last_hidden_state[0] @ layer.weight.flatten(1).T
    scale = 4 / outputs.std(0).mean()
    layer.weight *= scale
    layer.bias.copy_(-outputs.mean(0) * scale)


def parakeet(folder, name, kind, **options):
    encoder = json.loads((PARAKEET / "config.json").read_text())["encoder_config"]
    encoder |= {"attention_bias": True, "convolution_bias": True, "scale_input": True, "num_hidden_layers": 3}
    config = getattr(transformers, f"Parakeet{kind}Config")(encoder_config=encoder, vocab_size=97, **options)
    model = randomized(getattr(transformers, f"ParakeetFor{kind}")(config))
    processor = transformers.AutoProcessor.from_pretrained(PARAKEET)
    follow_the_audio(model.ctc_head if kind == "CTC" else model.encoder_projector, model.encoder, processor)
    if kind == "RNNT":
        model.generation_config.decoder_start_token_id = 96
        model.joint.head.bias.data[96] += 5
    model.save_pretrained(folder / name)
    for file in ("processor_config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(PARAKEET / file, folder / name / file)
    record(model, processor, folder, name)


def main(folder):
    torch.manual_seed(0)
    starter = transformers.Wav2Vec2ForCTC.from_pretrained(STARTER).eval()
    record(starter, transformers.Wav2Vec2Processor.from_pretrained(STARTER), folder, "starter")
    wav2vec2(folder, "wav2vec2_bin", shards=False, num_conv_pos_embeddings=15)
    large = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
    wav2vec2(folder, "wav2vec2_large_sharded", shards=True, **large)
    parakeet(folder, "parakeet_ctc", "CTC", pad_token_id=96)
    parakeet(folder, "parakeet_rnnt", "RNNT", blank_token_id=96, decoder_hidden_size=24, num_decoder_layers=1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
