"""Explains why a GPU is not seen or not fully used, and what the user can do about it."""

import os
import platform

import torch

from portavox_models.accelerator import host

LABELS = {"cuda": "CUDA", "rocm": "ROCm", "xpu": "XPU", "mps": "Apple MPS", "cpu": "CPU"}
VENDORS = {"cuda": "NVIDIA", "rocm": "AMD", "xpu": "Intel", "mps": "Apple"}

_PCI_VENDORS = {"0x10de": "cuda", "0x1002": "rocm", "0x1d94": "rocm", "0x8086": "xpu"}  # 0x1d94 is Hygon
_DISPLAY, _PROCESSING_ACCELERATOR = "0x03", "0x12"  # PCI classes; the MI300X is in the second
_DEVICE_FILES = {"cuda": "dev/nvidiactl", "rocm": "dev/kfd"}
_VISIBILITY_VARIABLES = {
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "rocm": ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "xpu": ("ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"),
}


def torch_build() -> str:
    """Return the GPU back end that this PyTorch was built for, or "cpu"."""
    if torch.version.hip:  # first, because ROCm builds answer to torch.cuda as well
        return "rocm"
    if torch.version.cuda:
        return "cuda"
    if torch.version.xpu:
        return "xpu"
    return "mps" if torch.backends.mps.is_built() else "cpu"


def gpus_in_machine() -> list[str]:
    """Return the back ends of the GPUs that the operating system shows, whatever PyTorch sees."""
    found = {backend for backend, path in _DEVICE_FILES.items() if (host.ROOT / path).exists()}
    for card in host.ROOT.glob("sys/bus/pci/devices/*"):
        backend, kind = _PCI_VENDORS.get(host.read(card / "vendor")), host.read(card / "class")[:4]
        # Intel's integrated graphics sit on bus 0 of most PCs, and few of them can run PyTorch.
        integrated = backend == "xpu" and card.name.startswith("0000:00:02.")
        is_gpu = kind == _DISPLAY or (backend == "rocm" and kind == _PROCESSING_ACCELERATOR)
        if backend and is_gpu and not integrated:
            found.add(backend)
    if platform.system() == "Darwin" and platform.machine() == "arm64":
        found.add("mps")
    return [backend for backend in VENDORS if backend in found]


def why_absent(backend: str) -> str:
    """Return the likely reasons why PyTorch finds no GPU of this back end."""
    if backend == "mps":
        return "MPS needs a Mac with Apple silicon, macOS 14 or later, and an arm64 build of Python."
    causes = [_wrong_build(backend), _no_access(backend), _hidden_by_variable(backend)]
    return " ".join(filter(None, causes)) or (
        f"The {VENDORS[backend]} driver is loaded, but PyTorch {torch.__version__} finds no GPU through it. "
        f"The driver may be too old for this build, or {LABELS[backend]} may not support the card."
    )


def hip_graph_fault() -> str | None:
    """Return why graphs cannot be trusted with this PyTorch's HIP, or None if no such fault is known."""
    # ROCm 7.2.0 to 7.2.3 are affected (github.com/ROCm/clr/issues/279). 7.2.4 is included, because it has the
    # same HIP version as 7.2.1, and other faults in graphs.
    if not (torch.version.hip or "").startswith("7.2."):
        return None
    return (
        f"HIP {torch.version.hip} is reported to replay graphs wrongly in some processes, with no error. "
        "PyTorch's rocm7.1 build has no such report: run `make install BACKEND=rocm`, or use the rocm image."
    )


def _wrong_build(backend: str) -> str | None:
    if (build := torch_build()) == backend:
        return None
    return (
        f"PyTorch {torch.__version__} is built for {LABELS[build]}, not {LABELS[backend]}: "
        f"run `make install BACKEND={backend}`, or use the {backend} image."
    )


def _no_access(backend: str) -> str | None:
    if backend == "cuda":
        if (host.ROOT / "dev/dxg").exists():  # WSL reaches the Windows driver through this
            return None
        return _unreachable(backend, ("nvidia",), "dev/nvidiactl", "--gpus all")
    if backend == "xpu":
        return _unreachable(backend, ("i915", "xe"), "dev/dri/renderD*", "--device /dev/dri")
    drivers, flags = ("amdgpu", "hydcu", "hycu"), "--device /dev/kfd --device /dev/dri"
    return _unreachable(backend, drivers, "dev/kfd", flags) or _unreachable(
        backend, drivers, "dev/dri/renderD*", flags
    )


def _unreachable(backend: str, drivers: tuple[str, ...], pattern: str, flags: str) -> str | None:
    files = sorted(host.ROOT.glob(pattern))
    if any(os.access(file, os.R_OK | os.W_OK) for file in files):
        return None
    if files:
        group = files[0].stat().st_gid
        return (
            f"This user may not read and write /{files[0].relative_to(host.ROOT)}: "
            f"join its group, {group} (in a container, pass `--group-add {group}`)."
        )
    if any((host.ROOT / "sys/module" / driver).exists() for driver in drivers):
        return f"The driver is loaded, but /{pattern} is missing: in a container, pass `{flags}`."
    return f"No {VENDORS[backend]} GPU driver ({drivers[0]}) is loaded, and /{pattern} is missing."


def _hidden_by_variable(backend: str) -> str | None:
    settings = [
        f"{name}={os.environ[name]!r}" for name in _VISIBILITY_VARIABLES[backend] if name in os.environ
    ]
    return f"{' and '.join(settings)} may be hiding it." if settings else None
