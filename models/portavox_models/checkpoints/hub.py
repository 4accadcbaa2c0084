"""Download models from the Hugging Face Hub and from NGC, and explain each way in which that fails."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, urlsplit

import httpx2
from filelock import FileLock
from huggingface_hub import HfApi, constants, get_hf_file_metadata
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from portavox_models.checkpoints import transformers
from portavox_models.checkpoints.download import Remote, download, within
from portavox_models.checkpoints.files import archive_files, folder_files, gunzip, is_gzip
from portavox_models.checkpoints.sources import choose_files, hub_folder
from portavox_models.errors import CheckpointError

LISTING_SECONDS = 20.0

_HASH = re.compile(r"[0-9a-f]{40,64}")


def from_hub(repository: str, patience: float | None) -> Path:
    """Download into the Hub's own cache layout, so that other tools share the one copy."""
    folder, wait = hub_folder(repository), patience or LISTING_SECONDS
    with _explained(repository, constants.ENDPOINT, "HF_HOME"):
        api = HfApi(endpoint=constants.ENDPOINT)
        info = within(wait, lambda: api.model_info(repository, timeout=wait))
        commit, files = _hash(info.sha), [file.rfilename for file in info.siblings or ()]
        names = choose_files(repository, files)
        if not names:
            raise CheckpointError(
                f"{repository} holds no single .nemo file, and no transformers speech model."
            )
        snapshot = folder / "snapshots" / commit
        for each in (snapshot, folder / "blobs", folder / "refs"):
            each.mkdir(parents=True, exist_ok=True)
        (folder.parent / ".locks").mkdir(exist_ok=True)
        with FileLock(folder.parent / ".locks" / f"{folder.name}.portavox.lock"):
            for name in names:
                if not (snapshot / name).exists():
                    _fetch(repository, commit, snapshot / name, _patience(patience))
                if name == transformers.CONFIG:  # refuse another kind of model before its weights are fetched
                    transformers.check_architecture(folder_files(snapshot).json(name))
            (folder / "refs/main").write_text(commit)
    return snapshot / names[0] if names[0].endswith(".nemo") else snapshot


def from_ngc(url: str, target: Path) -> Path:
    with _explained(target.stem, url, "PORTAVOX_CACHE_DIR"):
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):
            if not target.exists():
                arrived = target.with_suffix(".download")
                if not arrived.exists():
                    download(Remote(target.name, url), arrived, _patience(None))
                _accept(arrived, target)
    return target


def _fetch(repository: str, commit: str, link: Path, patience: float) -> None:
    url = f"{constants.ENDPOINT}/{repository}/resolve/{commit}/{quote(link.name)}"
    file = within(patience, lambda: get_hf_file_metadata(url, timeout=patience))
    # An etag is a large file's SHA-256, or a small file's git id. A mirror may have its own kind.
    if not (etag := file.etag) or not file.commit_hash:
        raise ValueError("it lacks the Hub's headers")
    key = etag if _HASH.fullmatch(etag) else hashlib.sha1(etag.encode()).hexdigest()
    blob = hub_folder(repository) / "blobs" / key
    if not blob.exists():
        sha256 = key if len(key) == 64 else None
        download(Remote(link.name, url, build_hf_headers(), file.size, sha256), blob, patience)
    link.unlink(missing_ok=True)  # it may dangle
    try:
        link.symlink_to(Path("../../blobs", key))
    except OSError:  # a file system without links
        blob.replace(link)


def _accept(arrived: Path, target: Path) -> None:
    """Keep only the plain tar, and only if it is one: NGC gives no checksum, and a proxy may send a page."""
    try:
        if is_gzip(arrived):
            gunzip(arrived, arrived)
        archive_files(arrived)
    except CheckpointError as error:
        arrived.unlink()
        raise CheckpointError(f"{target.name} arrived damaged and was discarded. Try again.") from error
    arrived.replace(target)


def _patience(given: float | None) -> float:
    return given or max(LISTING_SECONDS, constants.HF_HUB_DOWNLOAD_TIMEOUT)


def _hash(value: str | None) -> str:
    """It becomes a folder's name, so a server must not be able to put a path in it."""
    if not value or not _HASH.fullmatch(value):
        raise ValueError(f"{value!r} is not a hash")
    return value


@contextmanager
def _explained(name: str, url: str, cache_variable: str) -> Iterator[None]:
    failed, host = f"Cannot download {name}", urlsplit(url).netloc.rpartition("@")[2]
    elsewhere = "or download the model elsewhere and give its path"
    if constants.HF_HUB_OFFLINE:
        raise CheckpointError(
            f"{failed}: it is not cached, and HF_HUB_OFFLINE is set. Unset it, {elsewhere}."
        )
    try:
        yield
    except (httpx2.HTTPError, TimeoutError) as error:
        if (reply := getattr(error, "response", None)) is None:
            cause, cure = (
                f"no answer from {host} ({str(error) or 'timed out'})",
                "Check the network and any proxy",
            )
        else:
            cause, cure = f"{host} answered {reply.status_code}", "Try again later"
            if reply.status_code in (401, 403, 404) and cache_variable == "HF_HOME":
                cure = "Check the name, set HF_TOKEN if the model is private or gated"
        raise CheckpointError(f"{failed}: {cause}. {cure}, {elsewhere}.") from error
    except OSError as error:
        raise CheckpointError(
            f"{failed}: {error}. Point {cache_variable} at a writable folder with room."
        ) from error
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise CheckpointError(
            f"{failed}: the reply from {host} makes no sense ({error}). Check any proxy, {elsewhere}."
        ) from error
