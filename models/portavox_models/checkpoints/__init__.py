"""Finds a model by name or path, and builds it from whichever layout it is stored in."""

import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from portavox_models.checkpoints import low_rank, nemo, transformers
from portavox_models.checkpoints.files import archive_files, content_digest, fingerprint, folder_files
from portavox_models.checkpoints.languages import languages_of
from portavox_models.checkpoints.options import uses_transducer
from portavox_models.checkpoints.starter_head import transducer_head
from portavox_models.errors import CheckpointError
from portavox_models.nn.heads import CtcHead
from portavox_models.nn.model import Model
from portavox_models.nn.streaming_conformer import StreamingConformerEncoder

__all__ = ["BUILT_IN_NAMES", "SHORT_NAMES", "Checkpoint", "find"]

PARAKEET = "nvidia/parakeet-tdt-0.6b-v3"
JASPER = "stt_en_jasper10x5dr"
WHISPER = "openai/whisper-large-v3-turbo"
SHORT_NAMES = {"parakeet": PARAKEET, "jasper": JASPER, "whisper": WHISPER}
BUILT_IN_NAMES = (*SHORT_NAMES, "starter")  # these never mean a path
STARTER_ENCODER = "facebook/wav2vec2-base-960h"

_HUB_ID = re.compile(r"[A-Za-z0-9][\w-]*/[A-Za-z0-9][\w.-]*(@\w[\w.+-]*(/\w[\w.+-]*)*)?", re.ASCII)
_FILE_SUFFIXES = (".nemo", ".safetensors", ".bin", ".ckpt", ".pt", ".onnx", ".json")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """A model's files on this machine."""

    name: str  # shown to clients, so never a path
    path: Path
    is_starter: bool = False
    published_as: str = ""  # its name on the Hub or on NGC
    update: low_rank.UpdateFile | None = None  # from `portavox adapt`, to merge into the model at `path`

    @property
    def source(self) -> str:
        """Return the name or path from which `find` locates the model again, in any working directory."""
        if self.published_as and not self.update:
            return self.name
        path = self.update.path.parent if self.update else self.path
        # A path such as ../base.nemo must not depend on the working directory's existence. A last link is
        # kept, since its name is the model's.
        return str(path.parent.resolve() / path.name)

    @property
    def fingerprint(self) -> str:
        """Return a hash of the files' paths, sizes and times, without reading them."""
        return self._describe_files(fingerprint)

    @property
    def content_digest(self) -> str:
        """Return a hash of the files' contents, which stays the same when they are touched or copied back."""
        return self._describe_files(content_digest)

    def build(self, decoder: str = "auto", latency_ms: int | None = None) -> Model:
        """Build the model in FP32 on the CPU. Weights from safetensors stay mapped from the file.

        `latency_ms` applies only to a streaming model.
        """
        if self.update:
            base = replace(self, update=None).build(self.update.decoder_for(decoder), latency_ms)
            self.update.merge_into(base)
            return base
        try:
            model = self._read_or_repair("ctc" if self.is_starter else decoder)
            if latency_ms is not None and isinstance(model.encoder, StreamingConformerEncoder):
                model.encoder.choose_latency(latency_ms)
        except Exception as error:
            # Many parsers read a checkpoint, so damaged data can raise nearly any exception.
            has_clear_message = isinstance(error, CheckpointError | OSError)
            cause = (
                str(error) if has_clear_message else f"It is damaged, or not a checkpoint ({error!r:.200})."
            )
            raise CheckpointError(" ".join(f"Cannot load {self.name}: {cause}".split())) from error
        if self.is_starter and uses_transducer(decoder, has_transducer=True, has_ctc=True):
            model.head = transducer_head(cast(CtcHead, model.head))
        model.languages = model.languages or languages_of(model.vocabulary, self.published_as)
        return model

    def _describe_files(self, describe: Callable[[Iterable[Path]], str]) -> str:
        try:
            paths = list(filter(Path.is_file, self.path.iterdir())) if self.path.is_dir() else [self.path]
            return describe([*paths, self.update.path] if self.update else paths)
        except OSError as error:
            raise CheckpointError(f"Cannot load {self.name}: {error}") from error

    def _read_or_repair(self, decoder: str) -> Model:
        """If a model from the Hub does not load, replace its damaged files and try once more."""
        try:
            return self._read(decoder)
        except Exception:
            if self.published_as in ("", JASPER):
                raise
            from portavox_models.checkpoints import hub

            if not hub.repair(self.published_as, self.path):
                raise
        return self._read(decoder)

    def _read(self, decoder: str) -> Model:
        if not self.path.is_dir():
            return nemo.build(archive_files(self.path), decoder)
        files = folder_files(self.path)
        archives = [file.path for name, file in files.items() if name.endswith(".nemo")]
        if nemo.CONFIG in files:
            return nemo.build(files, decoder)
        if transformers.CONFIG in files and (transformers.has_weights(files) or not archives):
            return transformers.build(files, decoder)
        if len(archives) != 1:
            raise CheckpointError(
                f"The folder holds {len(archives)} .nemo files and no config. Name one model."
            )
        return nemo.build(archive_files(archives[0]), decoder)


def find(model: str | Path | None = None) -> Checkpoint:
    """Locate a model, and download it if necessary.

    `model` is a path, `owner/name[@revision]`, `parakeet`, `jasper`, `whisper` or `starter`. None means
    `parakeet`, or `starter` if that cannot be downloaded.
    """
    if model is None or (isinstance(model, str) and model in BUILT_IN_NAMES):
        return _published(model)
    try:
        path = Path(model).expanduser()
        if model and (path / low_rank.FILE_NAME).is_file():
            return _adapted(path.absolute())
        if model and (path.is_file() or path.is_dir()):
            return Checkpoint(path.absolute().name.removesuffix(".nemo"), path.absolute())
    except (OSError, RuntimeError) as error:
        raise CheckpointError(f"Cannot read the model: {error}") from error
    if isinstance(model, str) and _HUB_ID.fullmatch(model) and not model.endswith(_FILE_SUFFIXES):
        return _published(model)
    raise CheckpointError(
        f"There is no model at {str(model)!r}. Give a .nemo file, a folder, a Hugging Face id "
        f"such as {PARAKEET}, or one of parakeet, jasper, whisper and starter."
    )


def _adapted(folder: Path) -> Checkpoint:
    """Return the base model that a folder from `portavox adapt` names, with that folder's update."""
    update = low_rank.UpdateFile.open(folder)
    try:
        base = find(update.base_location)
    except CheckpointError as error:
        raise CheckpointError(
            f"Cannot load {folder.name}, which needs the model {update.base}. {error} {update.link_advice}"
        ) from error
    return replace(base, name=folder.name, update=update)


def _published(model: str | None) -> Checkpoint:
    """Return a model from the Hub or NGC, downloading it unless it is cached."""
    from portavox_models.checkpoints import hub  # slow to import, and not needed for a local path

    match model:
        case None:
            try:
                return _published("parakeet")
            except hub.UnavailableError as error:
                logger.warning(
                    "Using the starter model (English, lower case, less accurate) in place of parakeet. %s",
                    error,
                )
            return _published("starter")
        case "jasper":
            return Checkpoint(JASPER, hub.jasper(), published_as=JASPER)
        case "starter":
            path = hub.from_hub(STARTER_ENCODER)
            return Checkpoint("starter", path, is_starter=True, published_as=STARTER_ENCODER)
    name = SHORT_NAMES.get(model, model)
    repository, _, revision = name.partition("@")
    return Checkpoint(name, hub.from_hub(repository, revision or None), published_as=repository)
