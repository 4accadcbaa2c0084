"""What the start-up checks concluded, and the cache that spares the next start from repeating them."""

import contextlib
import hashlib
import json
import logging
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from uuid import uuid4

from portavox_models.accelerator.native import Library
from portavox_models.accelerator.placement import Convolution, Kind, Placement
from portavox_models.accelerator.report import Check, Fallback, KernelChoice
from portavox_models.cache import cache_folder
from portavox_models.progress import load_progress

logger = logging.getLogger(__name__)

_FORMAT = 4
_PACKAGE = Path(__file__).parents[1]
_DECIDED = ("precision", "int8")  # with in_fp32 and native, what the checks may change in a placement


@dataclass
class Verdict:
    placement: Placement
    checks: list[Check] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)
    kernels: list[KernelChoice] = field(default_factory=list)
    convolutions: dict[str, Convolution] = field(default_factory=dict)  # by layer, overriding `placement`
    warnings: list[str] = field(default_factory=list)  # failures that were overridden, and so never cached
    lasting: bool = True  # false if the next start should try again

    def record(self, check: Check) -> Check:
        self.checks.append(check)
        load_progress.note_step()
        return check

    def give_up(self, choice: KernelChoice, reason: str) -> Fallback:
        """From now on the plain kernel runs in place of this Triton one."""
        choice.running, choice.reason = "plain", reason
        self.fallbacks.append(Fallback(choice.operation, "the plain kernel", reason))
        return self.fallbacks[-1]


def cache_path(*key: object) -> Path:
    digest = hashlib.sha256(repr((_code_digest(), key)).encode()).hexdigest()
    return _folder() / f"{digest[:32]}.json"


def load(path: Path, wanted: Placement, library: Library | None = None) -> Verdict | None:
    """None if the file is missing, damaged or in another format."""
    try:
        saved = json.loads(path.read_text())
        if saved["format"] != _FORMAT:
            return None
        in_fp32: frozenset[Kind] = frozenset(saved["in_fp32"])
        native = library if saved["native"] else None
        return Verdict(
            replace(wanted, in_fp32=in_fp32, native=native, **{name: saved[name] for name in _DECIDED}),
            [Check(**check) for check in saved["checks"]],
            [Fallback(**fallback) for fallback in saved["fallbacks"]],
            [KernelChoice(**choice) for choice in saved["kernels"]],
            dict(saved["convolutions"]),
        )
    except (OSError, ValueError, KeyError, TypeError):
        return None


def save(path: Path, verdict: Verdict) -> None:
    if not verdict.lasting:
        return
    saved = {
        "format": _FORMAT,
        **{name: getattr(verdict.placement, name) for name in _DECIDED},
        "native": bool(verdict.placement.native),
        "in_fp32": sorted(verdict.placement.in_fp32),
        "checks": [asdict(check) for check in verdict.checks],
        "fallbacks": [asdict(fallback) for fallback in verdict.fallbacks],
        "kernels": [asdict(choice) for choice in verdict.kernels],
        "convolutions": verdict.convolutions,
    }
    partial = path.with_suffix(f".{uuid4().hex}.partial")  # containers share folders, and process ids
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(json.dumps(saved))
        partial.replace(path)
    except OSError as error:
        logger.info("The start-up checks will run again next time, as they cannot be cached: %s", error)


def forget_all() -> None:
    for path in (*_folder().glob("*.json"), *_folder().glob("*.trial")):
        with contextlib.suppress(OSError):
            path.unlink()


def _code_digest() -> str:
    """A kernel can change while the version number stays, so a verdict holds for these very files only."""
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _folder() -> Path:
    return cache_folder() / "checks"
