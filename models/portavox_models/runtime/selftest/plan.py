"""The self-test's result, and its cache on disk, which lets the next start skip the self-test."""

import contextlib
import hashlib
import json
import logging
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from portavox_models.accelerator.native import Library
from portavox_models.accelerator.placement import Convolution, Kind, Placement
from portavox_models.accelerator.report import Check, Fallback, KernelChoice
from portavox_models.cache import cache_folder, write_atomically
from portavox_models.progress import load_progress
from portavox_models.runtime.selftest.known_answer import KnownAnswer

logger = logging.getLogger(__name__)

_FORMAT = 5
_PACKAGE = Path(__file__).parents[2]


@dataclass
class KernelPlan:
    """The precision and kernels that a model runs with, and the checks and fallbacks that led to them."""

    placement: Placement
    checks: list[Check] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)
    kernels: list[KernelChoice] = field(default_factory=list)
    convolutions: dict[str, Convolution] = field(default_factory=dict)  # by layer, overriding `placement`
    warnings: list[str] = field(default_factory=list)  # failures that --force-precision overrode
    cacheable: bool = True  # False if the next start should run the self-test again
    known_answer: KnownAnswer | None = None  # set once every check has passed

    def record(self, check: Check) -> Check:
        self.checks.append(check)
        load_progress.note_step()
        return check

    def disable_triton(self, choice: KernelChoice, reason: str) -> Fallback:
        """Turn a Triton kernel off in every layer that uses it, and record the fallback."""
        choice.running, choice.reason = "plain", reason
        self.fallbacks.append(Fallback(choice.operation, "the plain kernel", reason))
        return self.fallbacks[-1]


def cache_path(*key: object) -> Path:
    """Return the cache file for this key and this version of the package's files."""
    digest = hashlib.sha256(repr((_code_digest(), key)).encode()).hexdigest()
    return _folder() / f"{digest[:32]}.json"


def load(path: Path, requested: Placement, library: Library | None = None) -> KernelPlan | None:
    """Read a cached plan. Return None if the file is missing, damaged or in another format."""
    try:
        saved = json.loads(path.read_text())
        if saved["format"] != _FORMAT:
            return None
        in_fp32: frozenset[Kind] = frozenset(saved["in_fp32"])
        native = library if saved["native"] else None
        return KernelPlan(
            replace(
                requested, in_fp32=in_fp32, native=native, precision=saved["precision"], int8=saved["int8"]
            ),
            [Check(**check) for check in saved["checks"]],
            [Fallback(**fallback) for fallback in saved["fallbacks"]],
            [KernelChoice(**choice) for choice in saved["kernels"]],
            dict(saved["convolutions"]),
            known_answer=KnownAnswer.from_json(saved["known_answer"]),
        )
    except (OSError, ValueError, KeyError, TypeError):
        return None


def save(path: Path, plan: KernelPlan) -> None:
    """Cache a plan, if it may be cached. A folder that cannot be written is not an error."""
    if not plan.cacheable:
        return
    saved = {
        "format": _FORMAT,
        "precision": plan.placement.precision,
        "int8": plan.placement.int8,
        "native": bool(plan.placement.native),
        "in_fp32": sorted(plan.placement.in_fp32),
        "checks": [asdict(check) for check in plan.checks],
        "fallbacks": [asdict(fallback) for fallback in plan.fallbacks],
        "kernels": [asdict(choice) for choice in plan.kernels],
        "convolutions": plan.convolutions,
        "known_answer": plan.known_answer.to_json() if plan.known_answer else None,
    }
    try:
        with write_atomically(path) as file:
            file.write(json.dumps(saved).encode())
    except OSError as error:
        logger.info("The start-up checks will run again next time, as they cannot be cached: %s", error)


def clear_cache() -> None:
    """Delete every cached plan and crash marker."""
    for path in (*_folder().glob("*.json"), *_folder().glob("*.trial")):
        with contextlib.suppress(OSError):
            path.unlink()


def _code_digest() -> str:
    """Hash the package's files, because a kernel can change while the version number stays the same."""
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _folder() -> Path:
    return cache_folder() / "checks"
