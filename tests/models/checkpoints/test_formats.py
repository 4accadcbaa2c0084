"""One model gives the same answer in whichever way it is stored."""

import gc
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save, save_file

from portavox_models import CheckpointError, Recognizer
from portavox_models.checkpoints import find
from support import NEMO, clips
from support.archives import (
    TRANSFORMERS,
    WEIGHTS,
    as_in_2020,
    edited,
    edited_folder,
    members,
    pack,
    saved,
    state_of,
)
from support.references import assert_matches

CLIP = clips()[3]
PARAKEET = NEMO / "fastconformer_tdt_hf"
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def transcribe(model):
    return Recognizer.load(model, device="cpu", precision="fp32").transcribe([CLIP["audio"]])[0].text


@pytest.mark.parametrize("name", ["jasper", "quartznet", "conformer_rnnt"])
def test_an_archive_from_2020(name, tmp_path):
    assert transcribe(as_in_2020(name, tmp_path)) == CLIP["text"]


def test_an_archive_whose_stft_was_a_convolution(tmp_path):
    bases = {
        f"preprocessor.featurizer.stft.{way}_basis": torch.ones(514, 1, 512) for way in ("forward", "inverse")
    }
    weights = bases | {"preprocessor.featurizer.window": ...}
    assert transcribe(edited(tmp_path, "jasper", {"preprocessor.stft_conv": True}, weights)) == CLIP["text"]


def test_a_gzipped_archive_is_unpacked_once_and_again_when_it_changes(tmp_path, cache):
    path = pack(tmp_path / "model.nemo", members("jasper"), "w:gz")
    before = find(path).fingerprint
    find(path).build()
    [first] = cache.glob("unpacked-v1/*")
    inode = first.stat().st_ino
    find(path).build()
    assert first.stat().st_ino == inode

    pack(path, members("fastconformer_tdt"), "w:gz")
    assert find(path).build().head.loss_type == "tdt"
    assert find(path).fingerprint != before
    assert len(list(cache.glob("unpacked-v1/*"))) == 1


@linux
def test_an_unpack_that_is_killed_leaves_nothing_behind(tmp_path, cache):
    """The kernel ends the process in the middle of a write, when the file reaches its limit."""
    path = pack(tmp_path / "model.nemo", members("jasper"), "w:gz")
    program = """
import resource, signal, sys
from portavox_models.checkpoints import find
checkpoint = find(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
checkpoint.build()
"""
    assert subprocess.run([sys.executable, "-c", program, path]).returncode == -signal.SIGXFSZ
    assert list(cache.rglob("*")) == [cache / "unpacked-v1"]


def test_a_system_without_nameless_files_can_unpack(tmp_path, cache, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    find(pack(tmp_path / "model.nemo", members("jasper"), "w:gz")).build()
    assert [path.suffix for path in cache.glob("*/*")] == [".tar"]


def test_a_cache_that_cannot_be_written_is_named(tmp_path, cache):
    cache.write_text("a file")
    with pytest.raises(CheckpointError, match="PORTAVOX_CACHE_DIR"):
        find(as_in_2020("jasper", tmp_path)).build()


def test_references_in_a_config_are_followed(tmp_path):
    options = {
        "preprocessor.sample_rate": "${model.sample_rate}",
        "model_defaults.width": "${.enc_hidden}",
        "encoder.d_model": "${model_defaults.width}",
        "decoder.prednet.pred_hidden": "${...model_defaults.pred_hidden}",
        "optim.lr": "${trainer.absent}",
    }
    assert transcribe(edited(tmp_path, "fastconformer_tdt", options)) == CLIP["written"]


def test_an_unpacked_archive_and_a_folder_with_one_archive(tmp_path):
    for folder in ("unpacked", "clone"):
        (tmp_path / folder).mkdir()
    for name, data in members("fastconformer_tdt").items():
        (tmp_path / "unpacked" / name).write_bytes(data)
    shutil.copy(NEMO / "fastconformer_tdt.nemo", tmp_path / "clone")
    assert transcribe(tmp_path / "unpacked") == transcribe(tmp_path / "clone") == CLIP["written"]


@pytest.mark.parametrize("old_format", [False, True])
def test_weights_that_are_parameters_or_views(old_format, tmp_path):
    ways = [
        torch.nn.Parameter,
        torch.Tensor.double,
        lambda tensor: torch.stack([tensor - 1, tensor], dim=-1)[..., 1],
    ]
    files = members("fastconformer_tdt")
    state = {
        name: ways[index % len(ways)](tensor) if tensor.is_floating_point() else tensor
        for index, (name, tensor) in enumerate(state_of(files).items())
    }
    files[WEIGHTS] = saved(state, old_format)
    assert transcribe(pack(tmp_path / "model.nemo", files)) == CLIP["written"]


@pytest.mark.parametrize(("dtype", "padding"), [(torch.bfloat16, 0), (torch.float32, 1)])
def test_safetensors_of_another_type_or_not_aligned(dtype, padding, tmp_path):
    """The header of the starter's encoder has an odd length."""
    folder, state = edited_folder(PARAKEET, tmp_path / "model"), load_file(PARAKEET / "model.safetensors")
    data = save({name: tensor.to(dtype) for name, tensor in state.items()})
    end = 8 + int.from_bytes(data[:8], "little")
    header = data[8:end] + b" " * padding
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data[end:])
    assert transcribe(folder) == CLIP["written"]


def test_weights_in_half_precision(tmp_path):
    state = state_of(members("fastconformer_tdt"))
    halves = {name: tensor.half() for name, tensor in state.items() if tensor.is_floating_point()}
    assert transcribe(edited(tmp_path, "fastconformer_tdt", weights=halves)) == CLIP["written"]


@pytest.mark.parametrize("name", ["wav2vec2_bin", "wav2vec2_large_sharded"])
def test_wav2vec2_gives_what_transformers_gave(name):
    assert_matches(TRANSFORMERS / name, TRANSFORMERS / name)


def test_parakeet_in_shards_of_pickles_with_the_older_processor_file(tmp_path):
    folder = edited_folder(PARAKEET, tmp_path / "model")
    state = load_file(PARAKEET / "model.safetensors")
    shard = {name: f"pytorch_model-0000{1 + index % 2}-of-00002.bin" for index, name in enumerate(state)}
    for file in set(shard.values()):
        torch.save({name: state[name].clone() for name in state if shard[name] == file}, folder / file)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shard}))
    features = json.loads((folder / "processor_config.json").read_text())["feature_extractor"]
    (folder / "preprocessor_config.json").write_text(json.dumps(features))
    for name in ("model.safetensors", "processor_config.json"):
        (folder / name).unlink()
    assert transcribe(folder) == CLIP["written"]


def test_parakeet_with_a_ctc_head(tmp_path):
    options = {"model_type": "parakeet_ctc", "architectures": ["ParakeetForCTC"], "pad_token_id": 96}
    folder = edited_folder(PARAKEET, tmp_path / "model", options=options)
    state = {k: v for k, v in load_file(PARAKEET / "model.safetensors").items() if k.startswith("encoder.")}
    always_hello = {"ctc_head.weight": torch.zeros(97, 48, 1), "ctc_head.bias": torch.eye(97)[35].clone()}
    save_file(state | always_hello, folder / "model.safetensors")
    assert transcribe(folder) == "Hello"


def test_a_search_starts_on_the_blanks_embedding_where_that_was_trained(tmp_path):
    folder, state = edited_folder(PARAKEET, tmp_path / "model"), load_file(PARAKEET / "model.safetensors")
    embedding = state["decoder.embedding.weight"].clone()
    embedding[96] = embedding[35]
    save_file(state | {"decoder.embedding.weight": embedding}, folder / "model.safetensors")
    network = find(folder).build().head.prediction
    outputs, _ = network(torch.tensor([network.start_token, 35]), network.initial_state(2))
    torch.testing.assert_close(outputs[0], outputs[1])


@pytest.mark.parametrize("name", ["model", "stt_de_quartznet15x5", "parakeet-tdt-0.6b-v3"])
def test_a_files_name_names_the_model_but_not_its_languages(name, tmp_path):
    checkpoint = find(shutil.copy(NEMO / "quartznet.nemo", tmp_path / f"{name}.nemo"))
    assert (checkpoint.name, checkpoint.build().languages) == (name, ("en",))
    assert find(shutil.copytree(PARAKEET, tmp_path / name)).build().languages == ()


def test_a_foreign_letter_leaves_the_languages_open(tmp_path):
    assert find(edited(tmp_path, "quartznet", {"decoder.vocabulary.17": "ß"})).build().languages == ()


def resident_kilobytes(path):
    sections = Path("/proc/self/smaps").read_text().split(str(path))[1:]
    return sum(int(section.split("Rss:")[1].split()[0]) for section in sections)


@linux
def test_a_dropped_layer_gives_its_pages_back(tmp_path):
    folder = edited_folder(
        PARAKEET, tmp_path / "model", options={"encoder_config.intermediate_size": 1 << 14}
    )
    state = load_file(PARAKEET / "model.safetensors")
    for name in filter(lambda name: ".feed_forward" in name, state):
        state[name] = torch.ones((1 << 14, 48) if "linear1" in name else (48, 1 << 14))
    save_file(state, folder / "model.safetensors")
    model = find(folder).build()
    model.encoder.layers[0].first(torch.ones(1, 48))
    before = resident_kilobytes(folder / "model.safetensors")
    del model.encoder.layers[0]
    assert resident_kilobytes(folder / "model.safetensors") <= before - 6_000


@linux
@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_a_loaded_model_no_longer_needs_its_file(precision, tmp_path):
    folder = edited_folder(PARAKEET, tmp_path / "model")
    recognizer = Recognizer.load(folder, device="cpu", precision=precision)
    gc.collect()
    assert str(folder) not in Path("/proc/self/maps").read_text()
    assert recognizer.transcribe([CLIP["audio"]])[0].text == CLIP["written"]
