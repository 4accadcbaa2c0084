"""Finds the devices that PyTorch can use, and resolves a name such as `auto` or `rocm:1` to one of them."""

import ctypes
import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from portavox_models.accelerator import diagnosis, host
from portavox_models.errors import DeviceError

_NAMES = re.compile(r"(auto|gpu|cpu|cuda|rocm|hip|dcu|xpu|mps)(?::([0-9]+))?")
_ALIASES = {"hip": "rocm", "dcu": "rocm"}
# These are CDNA, and RDNA 3 and later. torch.cuda.is_bf16_supported() says yes to every AMD card.
_AMD_WITH_BF16 = re.compile(r"gfx(908|90a|9[45].|1[1-9]..)")
# The entry of Linux's auxiliary vector, and the bit in it, that tell of each Arm feature.
_AT_HWCAP, _AT_HWCAP2 = 16, 26
_ARM_FEATURE_BITS = {"dotprod": (_AT_HWCAP, 20), "i8mm": (_AT_HWCAP2, 13), "bf16": (_AT_HWCAP2, 14)}


@dataclass(frozen=True)
class Device:
    """A CPU or GPU, as detected."""

    backend: str
    torch_device: torch.device
    name: str
    architecture: str
    memory_bytes: int
    runtime: str
    native_bf16: bool
    integrated: bool = False
    graph_fault: str | None = None  # why its runtime's graphs cannot be trusted

    @property
    def label(self) -> str:
        """The device's name in the form that --device takes. PyTorch itself calls an AMD card "cuda"."""
        index = self.torch_device.index
        return self.backend if index is None else f"{self.backend}:{index}"

    @property
    def has_graphs(self) -> bool:
        return self.backend in ("cuda", "rocm")

    def summary(self) -> dict[str, Any]:
        """Return the fields that a report shows."""
        shown = ("name", "architecture", "memory_bytes", "runtime", "native_bf16")
        return {"backend": self.backend, "device": self.label} | {name: getattr(self, name) for name in shown}


@dataclass(frozen=True)
class Choice:
    """The device that was chosen, and what the user should know about the choice."""

    device: Device
    others: tuple[Device, ...] = ()  # the visible GPUs that this process leaves alone
    warnings: tuple[str, ...] = ()


def choose(name: str) -> Choice:
    """Resolve a device name. If the named device is absent, raise DeviceError with the likely cause."""
    backend, index = _parse(name)
    if backend == "cpu":
        if index:
            raise DeviceError(f"There is no device {name}: all cores together are the device cpu.")
        return Choice(cpu())
    visible = gpus()
    matching = [
        gpu
        for gpu in visible
        if backend in ("auto", "gpu", gpu.backend) and index in (None, gpu.torch_device.index)
    ]
    if matching:
        best = max(matching, key=lambda gpu: (not gpu.integrated, gpu.native_bf16, gpu.memory_bytes))
        return Choice(best, tuple(gpu for gpu in visible if gpu is not best))
    if backend == "auto" and index is None:
        return Choice(cpu(), warnings=tuple(map(_unused_gpu_warning, diagnosis.gpus_in_machine())))
    raise DeviceError(f"The device {name} is not available. {_why_unavailable(backend, visible)}")


def cpu() -> Device:
    features = cpu_features()
    has_bf16 = any(features.get(feature) for feature in ("avx512_bf16", "amx_bf16", "bf16"))
    return Device(
        "cpu",
        torch.device("cpu"),
        name=features.get("cpu_name") or platform.machine(),
        architecture=f"{features['architecture']} {torch.backends.cpu.get_cpu_capability()}",
        memory_bytes=host.memory_bytes(),
        runtime=_runtime(),
        # PyTorch's matrix products reach those instructions through oneDNN, which macOS builds lack.
        native_bf16=has_bf16 and torch.backends.mkldnn.is_available(),
    )


def cpu_has(feature: str) -> bool:
    """Return whether the CPU has a feature, given by its name in GCC or Linux."""
    # PyTorch puts underscores in other places, and calls fma "fma3".
    names = {name.replace("_", "") for name, present in cpu_features().items() if present}
    return not names.isdisjoint({feature.replace("_", ""), feature + "3"})


def gpus() -> list[Device]:
    """Return every GPU that PyTorch can see."""
    build = diagnosis.torch_build()
    try:
        if build in ("cuda", "rocm") and torch.cuda.is_available():
            describe = _amd if build == "rocm" else _nvidia
            return [describe(index) for index in range(torch.cuda.device_count())]
        if build == "xpu" and torch.xpu.is_available():
            return [_intel(index) for index in range(torch.xpu.device_count())]
    except RuntimeError:  # the driver lists cards but cannot open them; `diagnosis` explains why
        return []
    return [_apple()] if build == "mps" and torch.backends.mps.is_available() else []


def cards() -> list[Device]:
    """Return the GPUs that `--device all` uses. Integrated graphics count only if there is no other GPU."""
    visible = gpus()
    return [gpu for gpu in visible if not gpu.integrated] or visible


def cpu_features() -> Mapping[str, Any]:
    """Return the CPU's name, architecture and feature flags, as PyTorch names them, or on Arm as GCC does."""
    if (platform.system(), platform.machine()) == ("Linux", "aarch64"):
        return _arm_features()
    if hasattr(torch.cpu, "get_capabilities"):
        return torch.cpu.get_capabilities()
    # PyTorch 2.10 has no such call. Linux lists the same features by the same names.
    info = host.read(host.ROOT / "proc/cpuinfo")
    fields = dict(re.findall(r"^(model name|flags|Features)\s*: (.*)", info, re.MULTILINE))
    flags = fields.get("flags", fields.get("Features", "")).split()
    named = {"architecture": platform.machine(), "cpu_name": fields.get("model name")}
    return dict.fromkeys(flags, True) | named


def _arm_features() -> dict[str, Any]:
    """Ask Linux what this process may use. Under emulation, /proc/cpuinfo can describe the host instead."""
    getauxval = ctypes.CDLL(None).getauxval
    getauxval.argtypes, getauxval.restype = [ctypes.c_ulong], ctypes.c_ulong
    flags = {name: bool(getauxval(entry) >> bit & 1) for name, (entry, bit) in _ARM_FEATURE_BITS.items()}
    described = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return {"architecture": "aarch64", "cpu_name": described.get("cpu_name"), **flags}


def _nvidia(index: int) -> Device:
    card = torch.cuda.get_device_properties(index)
    driver = host.read(host.ROOT / "sys/module/nvidia/version")
    return Device(
        "cuda",
        torch.device("cuda", index),
        name=card.name,
        architecture=f"sm_{card.major}{card.minor}",
        memory_bytes=card.total_memory,
        runtime=_runtime(f"CUDA {torch.version.cuda}", driver),
        native_bf16=card.major >= 8,
        integrated=bool(card.is_integrated),
    )


def _amd(index: int) -> Device:
    card = torch.cuda.get_device_properties(index)
    architecture = card.gcnArchName.partition(":")[0]  # as in gfx942:sramecc+:xnack-
    driver = host.read(host.ROOT / "sys/module/amdgpu/version")
    return Device(
        "rocm",
        torch.device("cuda", index),
        name=card.name,
        architecture=architecture,
        memory_bytes=card.total_memory,
        runtime=_runtime(f"ROCm {torch.version.rocm or torch.version.hip}", driver),
        native_bf16=bool(_AMD_WITH_BF16.fullmatch(architecture)),
        integrated=bool(card.is_integrated),
        graph_fault=diagnosis.hip_graph_fault(),
    )


def _intel(index: int) -> Device:
    card = torch.xpu.get_device_properties(index)
    return Device(
        "xpu",
        torch.device("xpu", index),
        name=card.name,
        architecture=f"Xe {card.version}",
        memory_bytes=card.total_memory,
        runtime=_runtime(f"oneAPI {torch.version.xpu}", card.driver_version),
        native_bf16=card.has_bfloat16_conversions,
        integrated=getattr(card, "is_integrated_gpu", False),  # absent in PyTorch 2.11
    )


def _apple() -> Device:
    name = torch.backends.mps.get_name()
    return Device(
        "mps",
        torch.device("mps", 0),
        name=name,
        architecture=name.removeprefix("Apple "),
        memory_bytes=torch.mps.recommended_max_memory(),
        runtime=_runtime(f"macOS {platform.mac_ver()[0]}"),
        native_bf16=not re.search(r"\bM1\b", name),  # the first generation emulates it
    )


def _runtime(stack: str = "", driver: str = "") -> str:
    parts = [f"PyTorch {torch.__version__}"]
    if stack:
        parts.append(stack)
    if driver:
        parts.append(f"driver {driver}")
    return ", ".join(parts)


def _parse(name: str) -> tuple[str, int | None]:
    if not (match := _NAMES.fullmatch(name.strip().lower())):
        one = "only one is taken here. Use" if "," in name or name.strip().lower() == "all" else "use"
        raise DeviceError(
            f"Unknown device {name!r}: {one} auto, cpu, gpu, cuda, rocm, xpu or mps, with an optional :N."
        )
    return _ALIASES.get(match[1], match[1]), int(match[2]) if match[2] else None


def _unused_gpu_warning(backend: str) -> str:
    return (
        f"Running on the CPU although this machine has an {diagnosis.VENDORS[backend]} GPU. "
        f"{diagnosis.why_absent(backend)} To use the CPU on purpose, pass --device cpu."
    )


def _why_unavailable(backend: str, visible: list[Device]) -> str:
    any_gpu = backend in ("auto", "gpu")
    if visible:
        listing = "Visible: " + ", ".join(f"{gpu.label} ({gpu.name})" for gpu in visible) + "."
        right_build = any_gpu or backend == visible[0].backend
        return listing if right_build else f"{diagnosis.why_absent(backend)} {listing}"
    suspects = diagnosis.gpus_in_machine() if any_gpu else [backend]
    return " ".join(map(diagnosis.why_absent, suspects)) or "This machine shows no GPU."
