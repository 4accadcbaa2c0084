"""A checkpoint is untrusted data. Whatever it holds, it loads or gives a CheckpointError."""

import contextlib
import gzip
import io
import json
import os
import pickle
import random
import re
import sys
import tarfile
import zipfile

import pytest
import torch

from portavox_models import CheckpointError
from portavox_models.checkpoints import find
from support import NEMO, clips
from support.archives import (
    CONFIG,
    TRANSFORMERS,
    WEIGHTS,
    config_of,
    edited,
    edited_folder,
    members,
    pack,
    saved,
    state_of,
)
from support.references import encode

ROUNDS = int(os.environ.get("PORTAVOX_TEST_MUTATIONS", 25))
AUDIO = [clip["audio"][:length] for clip, length in zip(clips(), (9000, 5000), strict=False)]
ODD_VALUES = [
    ...,
    None,
    -1,
    0,
    1,
    2,
    3,
    7,
    10**12,
    0.5,
    float("nan"),
    True,
    False,
    "",
    "???",
    [],
    [0],
    [2],
    {},
]


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def build(tmp_path, files):
    return find(pack(tmp_path / "model.nemo", members("jasper") | files)).build()


@pytest.mark.parametrize("old_format", [False, True])
@pytest.mark.parametrize(("protocol", "message"), [(2, "mkdir"), (4, "protocol 4")])
def test_code_in_the_weights_is_not_run(old_format, protocol, message, tmp_path):
    with pytest.raises(CheckpointError, match=message):
        build(tmp_path, {WEIGHTS: saved({"weight": MakesAFolder(tmp_path / "ran")}, old_format, protocol)})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("old_format", [False, True])
@pytest.mark.parametrize("protocol", [4, 5])
def test_a_newer_pickle_protocol_is_refused_with_advice_that_works(old_format, protocol, tmp_path):
    file = tmp_path / WEIGHTS
    file.write_bytes(saved(state_of(members("jasper")), old_format, protocol))
    advice = re.escape("torch.save(torch.load(FILE, weights_only=False), FILE)")
    with pytest.raises(CheckpointError, match=f"protocol {protocol}.*{advice}"):
        build(tmp_path, {WEIGHTS: file.read_bytes()})
    torch.save(torch.load(file, weights_only=False), file)
    assert build(tmp_path, {WEIGHTS: file.read_bytes()}).vocabulary


def test_code_in_the_config_is_not_run(tmp_path):
    with pytest.raises(CheckpointError, match="YAML"):
        build(tmp_path, {CONFIG: f"encoder: !!python/object/apply:os.mkdir [{tmp_path}/ran]".encode()})
    assert not (tmp_path / "ran").exists()


def test_what_a_config_names_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("ConvASREncoder = None")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(CheckpointError, match="planted"):
        find(edited(tmp_path, "jasper", {"encoder._target_": "planted.ConvASREncoder"})).build()
    assert "planted" not in sys.modules


def test_files_outside_the_archive_are_neither_read_nor_written(tmp_path):
    files = members("conformer_rnnt")
    name = config_of(files)["tokenizer"]["model_path"].removeprefix("nemo:")
    outside = tmp_path / name
    outside.write_bytes(files.pop(name))
    files[CONFIG] = files[CONFIG].replace(b"nemo:" + name.encode(), bytes(outside))
    (tmp_path / "inner").mkdir()
    path = pack(tmp_path / "inner/model.nemo", files | {"../escaped": b"x"})
    with tarfile.open(path, "a") as archive:
        link = tarfile.TarInfo(name)
        link.type, link.linkname = tarfile.SYMTYPE, str(outside)
        archive.addfile(link)
    with pytest.raises(CheckpointError, match=f"lacks the file {name}"):
        find(path).build()
    assert set(tmp_path.rglob("*")) == {outside, path, path.parent}


@pytest.mark.parametrize(
    "config",
    [
        "- " * 100_000,
        "a: &a [*a, *a]",
        "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)),
    ],
    ids=["deep", "cycle", "aliases"],
)
def test_a_config_cannot_grow_without_bound(config, tmp_path):
    with pytest.raises(CheckpointError, match="too large or too deeply nested"):
        build(tmp_path, {CONFIG: config.encode()})


def test_weights_cannot_claim_memory_that_they_do_not_fill(tmp_path):
    with pytest.raises(CheckpointError, match="index is damaged"):
        build(tmp_path, {WEIGHTS: pickle.NONE + pickle.LONG_BINPUT + b"\xff\xff\xff\x00" + pickle.STOP})
    state = state_of(members("jasper")) | {"decoder.decoder_layers.0.bias": torch.ones(1).expand(1 << 40)}
    with pytest.raises(CheckpointError, match="reaches past its data"):
        build(tmp_path, {WEIGHTS: saved(state)})


def test_weights_cannot_be_a_zip_bomb(tmp_path):
    stream = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(saved({"weight": torch.zeros(1 << 20)}))) as plain,
        zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as packed,
    ):
        for name in plain.namelist():
            packed.writestr(name, plain.read(name))
    with pytest.raises(CheckpointError, match="compressed"):
        build(tmp_path, {WEIGHTS: stream.getvalue()})


def test_an_archive_cannot_fill_the_disk(tmp_path, cache):
    (tmp_path / "bomb.nemo").write_bytes(gzip.compress(bytes(1 << 20)) * 100)
    with pytest.raises(CheckpointError, match="times its size"):
        find(tmp_path / "bomb.nemo").build()
    assert not list(cache.glob("*/*"))


def runs(model):
    """Return whether a model loads. One that loads must also run, and only CheckpointError may be raised."""
    try:
        built = find(model).build()
    except CheckpointError:
        return False
    if all(built.encoder.frames(len(audio)) for audio in AUDIO):
        assert all(frames.shape[1] == built.encoder.dim for frames in encode(built.encoder, AUDIO))
    built.vocabulary.decode(range(len(built.vocabulary)))
    return True


def damaged(data, rng):
    """Damage some bytes, mostly at the ends of the file, where headers and indexes lie."""
    data, reach = bytearray(data), min(len(data), rng.choice([600, 20_000, len(data)]))
    for _ in range(rng.choice([1, 1, 4, 30])):
        data[rng.choice([1, -1]) * rng.randrange(reach)] = rng.randrange(256)
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.15 else data)


def option_paths(node, prefix=""):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node[:3]):
        yield f"{prefix}{key}"
        if isinstance(value, dict | list):
            yield from option_paths(value, f"{prefix}{key}.")


@pytest.mark.parametrize(
    "part", ["tar", "gzip", "config", "weights", "old weights", "new weights", "tokenizer"]
)
def test_damaged_archives(part, tmp_path):
    rng, files = random.Random(part), members("conformer_rnnt")
    if part == "old weights":
        files[WEIGHTS] = saved(state_of(files), old_format=True)
    if part == "new weights":
        files[WEIGHTS] = saved(state_of(files), old_format=True, protocol=5)
    name = next((name for name in files if part.split()[-1] + "." in name and "vocab" not in name), None)
    whole = pack(tmp_path / "whole.nemo", files, "w:gz" if part == "gzip" else "w").read_bytes()
    outcomes = []
    for round in range(ROUNDS):
        path = tmp_path / f"{round}.nemo"
        pack(path, files | {name: damaged(files[name], rng)}) if name else path.write_bytes(
            damaged(whole, rng)
        )
        outcomes.append(runs(path))
        path.unlink()
    assert not all(outcomes)


@pytest.mark.parametrize("name", ["jasper", "quartznet", "fastconformer_tdt", "fastconformer_streaming"])
def test_odd_options_in_archives(name, tmp_path):
    rng, config = random.Random(name), config_of(members(name))
    paths = [path for path in option_paths(config) if not path.startswith(("decoding.beam", "decoding.wfst"))]
    outcomes = [
        runs(edited(tmp_path, name, {rng.choice(paths): rng.choice(ODD_VALUES)})) for _ in range(ROUNDS)
    ]
    assert any(outcomes) and not all(outcomes)


@pytest.mark.parametrize("source", [NEMO / "fastconformer_tdt_hf", TRANSFORMERS / "wav2vec2_large_sharded"])
def test_damaged_folders(source, tmp_path):
    rng, outcomes = random.Random(source.name), []
    folder = edited_folder(source, tmp_path / "model")
    for _ in range(ROUNDS):
        file = rng.choice(sorted(source.iterdir()))
        if file.suffix == ".json" and rng.random() < 0.7:
            path = rng.choice(
                [each for each in option_paths(json.loads(file.read_text())) if ".." not in each]
            )
            with contextlib.suppress(KeyError, TypeError):  # a token's own name may hold a dot or a digit
                edited_folder(source, folder, file.name, {path: rng.choice(ODD_VALUES)})
        else:
            (folder / file.name).write_bytes(damaged(file.read_bytes(), rng))
        outcomes.append(runs(folder))
        (folder / file.name).write_bytes(file.read_bytes())
    assert any(outcomes) and not all(outcomes)
