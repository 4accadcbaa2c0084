"""Defines the JSON of `/v1/backends` and `doctor --json`. The field names are public, and must not change."""

from importlib import metadata

from pydantic import BaseModel, Field

_VERSION = metadata.version("portavox")


class Check(BaseModel, from_attributes=True):
    """Reports how closely one operation matched its reference in the self-test."""

    operation: str
    precision: str
    floor_db: float
    snr_db: float | None
    error: str | None
    passed: bool


class Fallback(BaseModel, from_attributes=True):
    """Names an operation that runs by another method on this device, and says why."""

    operation: str
    instead: str
    reason: str


class KernelChoice(BaseModel, from_attributes=True):
    """Says which kernel runs an operation, and why it was chosen."""

    operation: str
    running: str
    reason: str
    snr_db: float | None
    plain_ms: float | None
    fast_ms: float | None


class Hardware(BaseModel, from_attributes=True):
    """Describes a device, as far as is known before a model has loaded."""

    backend: str
    device: str
    name: str
    architecture: str
    memory_bytes: int
    runtime: str
    native_bf16: bool


class Backend(Hardware):
    """Describes a device, and how one model runs on it."""

    precision: str
    precision_reason: str
    convolution: str
    tf32: bool
    threads: int
    graphs: bool
    checks: list[Check]
    checks_cached: bool
    warnings: list[str]
    other_devices: list[str]
    fallbacks: list[Fallback]
    kernels: list[KernelChoice]
    model: str
    version: str = Field(description="The version of Portavox that runs it.")

    @classmethod
    def of(cls, model: str, report: object) -> "Backend":
        """Build the description from the self-test's report for `model`."""
        facts = vars(report)
        checks = [*facts["checks"], *facts["later_checks"]]
        return cls.model_validate(facts | {"model": model, "checks": checks, "version": _VERSION})
