"""What was detected, chosen and checked at start-up. `dataclasses.asdict` turns it into JSON."""

import logging
from dataclasses import dataclass, field

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Check:
    """One comparison with FP32 on the CPU. `snr_db` is None where an error left nothing to compare."""

    operation: str
    precision: str
    floor_db: float
    snr_db: float | None = None
    error: str | None = None
    passed: bool = False

    @property
    def finding(self) -> str:
        return self.error or f"{self.snr_db} dB of signal to noise, where {self.floor_db:g} dB is the floor"


@dataclass(frozen=True)
class Fallback:
    """`operation` is a kind of kernel, "spectral_convolution", "int8", "precision" or "graph"."""

    operation: str
    instead: str
    reason: str


@dataclass(frozen=True)
class Backend:
    backend: str  # cpu, cuda, rocm, xpu or mps
    device: str  # as --device takes it
    name: str
    architecture: str
    memory_bytes: int
    runtime: str
    native_bf16: bool
    precision: str
    precision_reason: str
    convolution: str
    tf32: bool
    threads: int
    graphs: bool  # whether capture is tried; a failure shows in `fallbacks`
    checks: tuple[Check, ...]
    checks_cached: bool
    warnings: tuple[str, ...]
    other_devices: tuple[str, ...]
    fallbacks: list[Fallback] = field(default_factory=list)  # a failed capture adds one during warm-up

    def fall_back(self, fallback: Fallback) -> None:
        self.fallbacks.append(fallback)
        logger.warning(
            "Fallback for %s on %s: using %s. %s",
            fallback.operation,
            self.device,
            fallback.instead,
            fallback.reason,
        )
