"""Reads a checkpoint's files from a folder or from inside a tar archive, without extracting them."""

import gzip
import hashlib
import json
import logging
import os
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any

from portavox_models.cache import cache_folder, write_atomically
from portavox_models.errors import CheckpointError

MAX_TEXT_BYTES = 64 << 20  # of a config or a tokenizer
MAX_MEMBERS = 1000  # files in one archive
MAX_EXPANSION = 20  # weights hardly compress, so an archive that grows more is a decompression bomb
# A content digest reads both ends of a file, which hold configs and indexes, and samples the rest.
DIGEST_EDGE_BYTES = 1 << 20
DIGEST_SAMPLES = 1024
DIGEST_SAMPLE_BYTES = 4096

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class File:
    """A file at `path`, or a `member` of the archive at `path`."""

    path: Path
    size: int
    member: tarfile.TarInfo | None = None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self.path.open("rb") as file:
            yield tarfile.ExFileObject(tarfile.TarFile(fileobj=file), self.member) if self.member else file

    def read(self) -> bytes:
        if self.size > MAX_TEXT_BYTES:
            raise CheckpointError(f"A config or tokenizer of {self.size:,} bytes is too large to be one.")
        with self.open() as file:
            return file.read()


class Files(dict[str, File]):
    """A checkpoint's files by base name. No other file can be read, whatever path a config gives."""

    def __missing__(self, name: str) -> File:
        raise CheckpointError(f"The checkpoint lacks the file {name}.")

    def json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self[name].read()))
        except (ValueError, TypeError) as error:
            raise CheckpointError(f"{name} is not a JSON object ({error}).") from error


def folder_files(folder: Path) -> Files:
    return Files({path.name: File(path, path.stat().st_size) for path in folder.iterdir() if path.is_file()})


def archive_files(path: Path) -> Files:
    """List an archive's regular files. Nothing is extracted, so names and links cannot escape from it."""
    with path.open("rb") as file:
        if _is_gzip(file):
            path = _unpacked(path, file)
    files = Files()
    try:
        with tarfile.open(path, "r:") as archive:
            for count, member in enumerate(archive):
                if count > MAX_MEMBERS:
                    raise CheckpointError(f"The archive has more than {MAX_MEMBERS} members.")
                if member.isreg() and not member.issparse():
                    files[PurePosixPath(member.name).name] = File(path, member.size, member)
    except tarfile.TarError as error:
        raise CheckpointError(f"It is not a whole .nemo archive ({error}). {_advice(path)}") from error
    return files


def fingerprint(paths: Iterable[Path]) -> str:
    """Hash the files' paths, sizes and modification times, without reading them."""
    facts = [(path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(paths)]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def content_digest(paths: Iterable[Path]) -> str:
    """Hash the files' names, sizes and bytes, but not their times. Of a large file it reads about 6 MB."""
    digest = hashlib.sha256()
    for path in sorted(paths):
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            digest.update(repr((path.name, size)).encode() + file.read(DIGEST_EDGE_BYTES))
            for start in range(DIGEST_EDGE_BYTES, size, max(DIGEST_SAMPLE_BYTES, size // DIGEST_SAMPLES)):
                file.seek(start)
                digest.update(file.read(DIGEST_SAMPLE_BYTES))
            file.seek(max(0, size - DIGEST_EDGE_BYTES))
            digest.update(file.read())
    return digest.hexdigest()


def is_whole_archive(path: Path) -> bool:
    """Return whether a plain tar has all its members, and the block of zeros that ends it."""
    with path.open("rb") as file:
        try:
            archive = tarfile.TarFile(fileobj=file)
            list(islice(archive, MAX_MEMBERS))
        except tarfile.TarError:
            return False
        file.seek(archive.offset)
        return file.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE)


def is_cached(path: Path, is_whole: Callable[[Path], bool]) -> bool:
    """Return whether this file of our cache can be used. A damaged one is deleted, to be made again."""
    try:
        if is_whole(path):
            return True
        logger.warning("The cached file %s is damaged, and is replaced.", path)
        path.unlink()
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        raise CheckpointError(
            f"The cached file {path} can be neither used nor replaced ({error.strerror}). "
            "Delete it, or point PORTAVOX_CACHE_DIR at a writable folder."
        ) from error
    return False


def unpack(source: IO[bytes], target: Path) -> None:
    """Write an archive, gzipped or not, as a plain tar. `target` appears whole or not at all."""
    limit = MAX_EXPANSION * source.seek(0, os.SEEK_END) + MAX_TEXT_BYTES
    packed = gzip.GzipFile(mode="rb", fileobj=source) if _is_gzip(source) else source
    try:
        with write_atomically(target) as plain:
            while block := packed.read(1 << 20):
                plain.write(block)
                if plain.tell() > limit:
                    raise CheckpointError(f"The archive unpacks to over {MAX_EXPANSION} times its size.")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise CheckpointError(f"The archive is damaged ({error}). Download or copy it again.") from error


def _is_gzip(file: IO[bytes]) -> bool:
    file.seek(0)
    magic = file.read(2)
    file.seek(0)
    return magic == b"\x1f\x8b"


def _unpacked(path: Path, file: IO[bytes]) -> Path:
    """Return a cached plain tar of a gzipped archive, because gzip is slow and cannot seek."""
    folder = cache_folder() / "unpacked-v1"
    source = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]
    target = folder / f"{source}-{fingerprint([path])}.tar"
    if is_cached(target, is_whole_archive):
        return target
    try:
        for stale in set(folder.glob(f"{source}-*.tar")) - {target}:
            stale.unlink(missing_ok=True)
        unpack(file, target)
    except OSError as error:
        raise CheckpointError(
            f"It cannot be unpacked into {folder} ({error.strerror}). "
            "Point PORTAVOX_CACHE_DIR at a writable folder with room."
        ) from error
    return target


def _advice(path: Path) -> str:
    """Suggest what to do about a file that is not a tar archive."""
    with path.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            return "It is only a pointer to one: run `git lfs pull`."
    if path.suffix in (".safetensors", ".bin", ".json"):
        return "For a transformers model, name its folder."
    return "Download or copy it again."
