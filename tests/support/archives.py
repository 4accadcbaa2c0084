"""Unpacks a tiny checkpoint, changes it, and packs it again."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import torch
import yaml

from support import NEMO

CONFIG, WEIGHTS = "model_config.yaml", "model_weights.ckpt"
TRANSFORMERS = NEMO.parent / "transformers"


def members(source):
    """Return the files in an archive. `source` is a path, or a fixture's name."""
    with tarfile.open(source if isinstance(source, Path) else NEMO / f"{source}.nemo") as archive:
        return {Path(each.name).name: archive.extractfile(each).read() for each in archive if each.isfile()}


def pack(path, files, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo("./" + name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def saved(state, old_format=False, protocol=2):
    stream = io.BytesIO()
    torch.save(state, stream, pickle_protocol=protocol, _use_new_zipfile_serialization=not old_format)
    return stream.getvalue()


def state_of(files):
    return torch.load(io.BytesIO(files[WEIGHTS]), weights_only=True)


def config_of(files):
    return yaml.load(files[CONFIG], yaml.CSafeLoader)


def set_option(config, path, value):
    """Set the option at a dotted `path`, which may index lists. The value `...` removes the option."""
    *parents, last = [int(step) if step.isdigit() else step for step in path.split(".")]
    for step in parents:
        config = config[step]
    if value is ...:
        del config[last]
    else:
        config[last] = value


def edited(folder, name, options=None, weights=None):
    """Write a copy of a fixture with some options and weights replaced. The value `...` removes one."""
    files = members(name)
    config = config_of(files)
    for path, value in (options or {}).items():
        set_option(config, path, value)
    files[CONFIG] = yaml.dump(config, Dumper=yaml.CSafeDumper).encode()
    if weights:
        files[WEIGHTS] = saved({k: v for k, v in (state_of(files) | weights).items() if v is not ...})
    return pack(folder / f"{name}.nemo", files)


def edited_folder(source, target, file="config.json", options=None):
    shutil.copytree(source, target, copy_function=shutil.copyfile, dirs_exist_ok=True)
    config = json.loads((target / file).read_text())
    for path, value in (options or {}).items():
        set_option(config, path, value)
    (target / file).write_text(json.dumps(config))
    return target


def as_in_2020(source, folder):
    """Rewrite a checkpoint in NeMo's format of 2020.

    That is gzipped, with `cls` and `params`, unfilled values, training paths and PyTorch's pre-zip format.
    """
    files = members(source)
    config = config_of(files)
    config["preprocessor"]["stft_conv"] = False
    config["train_ds"] = {"manifest_filepath": "???"}
    for name, section in config.items():
        if isinstance(section, dict) and "_target_" in section:
            config[name] = {"cls": section.pop("_target_"), "params": section}
    del config["nemo_version"], config["target"]
    if "tokenizer" in config:
        files["tokenizer.model"] = files.pop(config["tokenizer"]["model_path"].removeprefix("nemo:"))
        config["tokenizer"] = {"dir": "/data/spe", "type": "bpe", "model_path": "/data/spe/tokenizer.model"}
    files |= {CONFIG: yaml.safe_dump(config).encode(), WEIGHTS: saved(state_of(files), old_format=True)}
    return pack(folder / "old.nemo", files, "w:gz")
