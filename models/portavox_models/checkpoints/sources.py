"""From the name that a user gives to a path on this machine. A cached model costs no request."""

import re
from collections.abc import Collection
from pathlib import Path

from huggingface_hub import constants

from portavox_models.cache import cache_folder

JASPER_URL = (
    "https://api.ngc.nvidia.com/v2/models/nvidia/nemo/stt_en_jasper10x5dr"
    "/versions/1.0.0rc1/files/stt_en_jasper10x5dr.nemo"
)

_TOKENIZERS = ("vocab.json", "tokenizer.json")
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")


def jasper() -> Path:
    target = cache_folder() / "ngc-v1" / "stt_en_jasper10x5dr.nemo"
    if target.exists():
        return target
    from portavox_models.checkpoints.hub import from_ngc  # the HTTP stack would slow a warm start

    return from_ngc(JASPER_URL, target)


def hub_model(repository: str, patience: float | None = None) -> Path:
    """`patience` is how many seconds the Hub may take to answer, where something else could be served."""
    if cached := _cached(repository):
        return cached
    from portavox_models.checkpoints.hub import from_hub

    return from_hub(repository, patience)


def hub_folder(repository: str) -> Path:
    return Path(constants.HF_HUB_CACHE, "models--" + repository.replace("/", "--"))


def choose_files(repository: str, names: Collection[str]) -> list[str]:
    """The files of one whole copy of the model, weights last. None, if `names` hold no such copy."""
    archives = [name for name in names if re.fullmatch(r"[\w.+ -]+\.nemo", name)]
    if (own := repository.rpartition("/")[2] + ".nemo") in archives:
        return [own]
    if len(archives) == 1:
        return archives
    groups = (("config.json",), _TOKENIZERS, _PROCESSORS, ("tokenizer_config.json",))
    found = [[name for name in group if name in names] for group in groups]
    weights = _weights(names, "model", "safetensors") or _weights(names, "pytorch_model", "bin")
    return [name for group in (*found, weights) for name in group] if all(found[:3]) and weights else []


def _weights(names: Collection[str], stem: str, suffix: str) -> list[str]:
    if f"{stem}.{suffix}" in names:
        return [f"{stem}.{suffix}"]
    shards = [
        shard for name in sorted(names) if (shard := re.fullmatch(rf"{stem}-\d+-of-(\d+)\.{suffix}", name))
    ]
    index = f"{stem}.{suffix}.index.json"
    whole = index in names and shards and all(int(shard[1]) == len(shards) for shard in shards)
    return [index, *(shard[0] for shard in shards)] if whole else []


def _cached(repository: str) -> Path | None:
    folder = hub_folder(repository)
    try:
        snapshot = folder / "snapshots" / (folder / "refs/main").read_text().strip()
        names = choose_files(repository, [path.name for path in snapshot.iterdir() if path.is_file()])
    except (OSError, ValueError):
        return None
    if not names:
        return None
    return snapshot / names[0] if names[0].endswith(".nemo") else snapshot
