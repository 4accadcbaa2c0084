"""Get a model from the Hugging Face Hub or from NGC. One that is cached costs no request."""

import hashlib
import logging
import os
import re
import tarfile
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, urlsplit

from huggingface_hub import constants, hf_hub_download, snapshot_download
from huggingface_hub.utils import build_hf_headers, http_backoff  # type: ignore[attr-defined]

from portavox_models.cache import cache_folder
from portavox_models.checkpoints import transformers
from portavox_models.checkpoints.download import CONNECT_SECONDS, download
from portavox_models.checkpoints.files import folder_files, is_cached, is_whole_archive, unpack
from portavox_models.errors import CheckpointError
from portavox_models.progress import load_progress

JASPER_URL = (
    "https://api.ngc.nvidia.com/v2/models/nvidia/nemo/stt_en_jasper10x5dr"
    "/versions/1.0.0rc1/files/stt_en_jasper10x5dr.nemo"
)
LISTING_SECONDS = 20
FILE_SECONDS = 120  # a mirror may fetch a file before it sends any of it, and the library waits only 10

_TOKENIZERS = ("vocab.json", "tokenizer.json")
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")

logger = logging.getLogger(__name__)
# The library adds a handler of its own, which would repeat each warning as plain text in a JSON log.
logging.getLogger("huggingface_hub").handlers.clear()


class UnavailableError(CheckpointError):
    """The Hub cannot be reached at all, or refuses the model."""


def from_hub(repository: str, revision: str | None = None) -> Path:
    """A transformers folder or a .nemo file, in the cache that other tools share."""
    with suppress(OSError, ValueError):
        cached = Path(
            snapshot_download(repository, revision=revision, allow_patterns=[], local_files_only=True)
        )
        try:
            model = _choose(repository, folder_files(cached), cached.joinpath)
        except CheckpointError:  # about its config
            if not repair(repository, cached):
                raise
            model = _choose(repository, folder_files(cached), cached.joinpath)
        if model:
            return model

    def fetch(name: str) -> Path:
        logger.info("Downloading %s of %s", name, repository)
        return Path(hf_hub_download(repository, name, revision=revision, etag_timeout=FILE_SECONDS))

    label = f"{repository}@{revision}" if revision else repository
    with downloading(label, constants.ENDPOINT, "HF_HOME", first_contact=True):
        names = _list_files(repository, revision)
    with downloading(label, constants.ENDPOINT, "HF_HOME"):
        if not (model := _choose(repository, names, fetch)):
            raise CheckpointError(f"{label} holds no single .nemo file, and no transformers speech model.")
        _remove_leftovers((model if model.is_dir() else model.parent).parents[1] / "blobs")
    return model


def repair(repository: str, model: Path) -> bool:
    """Download the damaged files of a cached model again, and return whether there were any.

    It reads every byte, so it is for a model that has failed to load.
    """
    snapshot = model if model.is_dir() else model.parent
    damaged = [path for path in snapshot.iterdir() if _is_damaged(path)]
    for path in damaged:
        logger.warning("The cached file %s is damaged, and is replaced.", path)
        with downloading(f"a new copy of the damaged file {path}", constants.ENDPOINT, "HF_HOME"):
            hf_hub_download(
                repository, path.name, revision=snapshot.name, etag_timeout=FILE_SECONDS, force_download=True
            )
    return bool(damaged)


def _is_damaged(link: Path) -> bool:
    """Check a file of the Hub's cache against the name that it links to: its SHA-256, or Git's hash."""
    if not (link.is_symlink() and link.is_file()):
        return False
    expected = link.readlink().name
    if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", expected):
        return False
    git_hash = hashlib.sha1(b"blob %d\0" % link.stat().st_size, usedforsecurity=False)
    digest = hashlib.sha256() if len(expected) == 64 else git_hash
    with link.open("rb") as file:
        return hashlib.file_digest(file, lambda: digest).hexdigest() != expected


def jasper() -> Path:
    target = cache_folder() / "ngc-v1" / "stt_en_jasper10x5dr.nemo"
    if is_cached(target, is_whole_archive):
        return target
    with downloading(target.stem, JASPER_URL, "PORTAVOX_CACHE_DIR"):
        logger.info("Downloading %s", target.name)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=target.parent) as file:
            download(JASPER_URL, file)
            file.seek(0)
            if not tarfile.is_tarfile(file):  # a proxy may send a page
                raise CheckpointError(f"{target.name} arrived damaged and was discarded. Try again.")
            unpack(file, target)
    return target


def _list_files(repository: str, revision: str | None) -> list[str]:
    """`model_info` asks the same, but gives up at the first 429 or dropped connection."""
    path = f"{repository}/revision/{quote(revision, safe='')}" if revision else repository
    reply = http_backoff(
        "GET",
        f"{constants.ENDPOINT}/api/models/{path}",
        headers=build_hf_headers(),
        timeout=(CONNECT_SECONDS, LISTING_SECONDS, LISTING_SECONDS, LISTING_SECONDS),
        max_retries=3,
        base_wait_time=0.5,
        retry_on_exceptions=Exception,
        retry_on_status_codes=(408, 429, 500, 502, 503, 504),
    )
    return [file["rfilename"] for file in reply.raise_for_status().json()["siblings"]]


def _choose(repository: str, names: Collection[str], get: Callable[[str], Path]) -> Path | None:
    """Get one whole copy of the model, if `names` hold one: safetensors, else a .nemo, else pickles."""
    archives = [name for name in names if re.fullmatch(r"[\w.+ -]+\.nemo", name)]
    own = repository.rpartition("/")[2] + ".nemo"
    archive = own if own in archives else archives[0] if len(archives) == 1 else None
    weights = _weights(names, "model", "safetensors")
    if not weights and not archive:
        weights = _weights(names, "pytorch_model", "bin")
    groups = ((transformers.CONFIG,), _TOKENIZERS, _PROCESSORS, ("tokenizer_config.json",))
    found = [[name for name in group if name in names] for group in groups]
    if weights and all(found[:3]):
        folder = get(transformers.CONFIG).parent
        try:  # before the weights are fetched
            transformers.check_architecture(folder_files(folder).json(transformers.CONFIG))
        except CheckpointError:
            if not archive:
                raise
        else:
            return [get(name) for group in (*found[1:], weights) for name in group][-1].parent
    return get(archive) if archive else None


def _weights(names: Collection[str], stem: str, suffix: str) -> list[str]:
    if f"{stem}.{suffix}" in names:
        return [f"{stem}.{suffix}"]
    shards = [
        shard for name in sorted(names) if (shard := re.fullmatch(rf"{stem}-\d+-of-(\d+)\.{suffix}", name))
    ]
    index = f"{stem}.{suffix}.index.json"
    whole = index in names and shards and all(int(shard[1]) == len(shards) for shard in shards)
    return [index, *(shard[0] for shard in shards)] if whole else []


def _remove_leftovers(blobs: Path) -> None:
    """Each process that is killed while it downloads leaves its part of the file for good."""
    for part in (*blobs.glob("*.incomplete"), *blobs.glob("*.partial")):
        if part.with_name(part.name.partition(".")[0]).exists():
            part.unlink(missing_ok=True)


@contextmanager
def downloading(name: str, url: str, cache_variable: str, first_contact: bool = False) -> Iterator[None]:
    """Wait patiently, and explain each way in which a download fails."""
    failed, host = f"Cannot download {name}", urlsplit(url).netloc.rpartition("@")[2]
    elsewhere = "or download the model elsewhere and give its path"
    if constants.HF_HUB_OFFLINE:
        raise UnavailableError(
            f"{failed}: it is not cached, and HF_HUB_OFFLINE is set. Unset it, {elsewhere}."
        )
    if "HF_HUB_DOWNLOAD_TIMEOUT" not in os.environ:
        constants.HF_HUB_DOWNLOAD_TIMEOUT = FILE_SECONDS  # no argument sets it
    try:
        with load_progress.downloading():
            yield
    except CheckpointError:
        raise
    except Exception as error:  # the library's HTTP client, and so its errors, differ between versions
        if isinstance(error, OSError) and error.errno:
            cure = f"Point {cache_variable} at a writable folder with room."
            raise CheckpointError(f"{failed}: {error}. {cure}") from error
        cause = error if hasattr(error, "response") else error.__cause__ or error
        if (reply := getattr(cause, "response", None)) is None:
            problem = f"no usable answer from {host} ({cause!s:.200}). Check the network and any proxy"
            unavailable = first_contact
        else:
            unavailable = reply.status_code in (401, 403, 404, 407, 451)
            cure = "Check the name, set HF_TOKEN if the model is private or gated"
            cure = cure if unavailable and cache_variable == "HF_HOME" else "Try again later"
            problem = f"{host} answered {reply.status_code}. {cure}"
        kind = UnavailableError if unavailable else CheckpointError
        raise kind(" ".join(f"{failed}: {problem}, {elsewhere}.".split())) from cause
