"""Build .venv with the PyTorch build that suits this machine, then install Portavox into it.

BACKEND overrides the choice, and TORCH_INDEX names a mirror of PyTorch's wheel indexes.
This runs before anything is installed, so it uses the standard library alone.
"""

from __future__ import annotations

import contextlib
import http.client
import os
import platform
import re
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
SYSTEM = Path("/")
TORCH = "2.13.0"
TORCH_INDEX = "https://download.pytorch.org/whl"
INDEX_TIMEOUT_SECONDS = 4
BUILDS = ("cpu", "cu126", "cu130", "cu132", "rocm7.1", "rocm7.2", "xpu")
DEFAULT_CUDA = "cu130"  # also what pip's default index serves on Linux
# Not rocm7.2, whose HIP is reported to replay graphs wrongly: see docs/guides/hardware.md.
ALIASES = {"rocm": "rocm7.1", "hip": "rocm7.1", "mps": "cpu"}
# The driver writes gfx942 as 90402. Most Ryzen graphics have /dev/kfd too, but ROCm has no code for them.
ROCM_TARGETS = re.compile(r"gfx_target_version (900(00|06|08|10)|90[45]..|100300|110[05]0[0-2]|12....)\b")


class InstallError(Exception):
    pass


def choose_build(backend: str) -> str:
    """Return the name of the PyTorch build for a BACKEND value, such as "cu130" for "cuda"."""
    backend = backend.strip().lower() or "auto"
    if backend == "auto":
        return detect_build()
    if backend == "cuda":
        return cuda_build(nvidia_cards())
    if (build := ALIASES.get(backend, backend)) not in BUILDS:
        raise InstallError(
            f"Unknown BACKEND={backend}: use cpu, cuda, rocm, xpu, mps or one of {', '.join(BUILDS[1:])}."
        )
    return build


def detect_build() -> str:
    if cards := nvidia_cards():
        return cuda_build(cards)
    if has_amd_gpu():
        return ALIASES["rocm"]
    return "xpu" if has_intel_gpu() else "cpu"


def nvidia_cards() -> list[tuple[int, float]]:
    """Return the driver's major version and the compute capability of each NVIDIA card."""
    command = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return [(int(driver), float(level)) for driver, level in re.findall(r"(\d+)[\d.]*, *(\d+\.\d+)", listing)]


def cuda_build(cards: list[tuple[int, float]]) -> str:
    """Choose the CUDA build for these cards.

    CUDA 13 needs driver 580 and Turing or later. CUDA 12.6 needs driver 525, and supports up to Hopper.
    """
    if not cards:
        return DEFAULT_CUDA
    driver, capability = max(cards)
    if driver >= 580 and capability >= 7.5:
        return DEFAULT_CUDA
    needed = 580 if capability >= 10 else 525
    if driver < needed:
        say(
            f"NVIDIA driver {driver} is too old: this GPU stays unused until the driver is {needed} or later."
        )
    return DEFAULT_CUDA if capability >= 10 else "cu126"


def has_amd_gpu() -> bool:
    nodes = SYSTEM.glob("sys/class/kfd/kfd/topology/nodes/*/properties")
    return (SYSTEM / "dev/kfd").exists() and any(ROCM_TARGETS.search(read(node)) for node in nodes)


def has_intel_gpu() -> bool:
    """Return whether there is a discrete Intel GPU.

    Integrated graphics, always at PCI address 00:02, need BACKEND=xpu.
    """
    return any(
        read(node / "device/vendor") == "0x8086"
        and not (node / "device").resolve().name.startswith("0000:00:02.")
        and (SYSTEM / "dev/dri" / node.name).exists()
        for node in SYSTEM.glob("sys/class/drm/renderD*")
    )


def read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def reachable(index: str) -> bool:
    """Return whether a package index answers in time.

    It asks on a thread, because a socket's timeout does not cover the DNS lookup.
    """
    answered = threading.Event()

    def ask() -> None:
        with contextlib.suppress(OSError, ValueError, http.client.HTTPException):
            urllib.request.urlopen(f"{index}/torch/", timeout=INDEX_TIMEOUT_SECONDS).close()
            answered.set()

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(INDEX_TIMEOUT_SECONDS)
    return answered.is_set()


def torch_commands(build: str, installed: str) -> list[list[str]]:
    """Return the pip commands that install `build`, replacing the installed version if there is one."""
    if platform.system() == "Darwin":
        if build != "cpu":
            raise InstallError(f"macOS has one build of PyTorch, for the CPU and MPS, and no {build} build.")
        return [["install", f"torch=={TORCH}"]]
    if installed == f"{TORCH}+{build}":
        return []
    index = f"{(os.environ.get('TORCH_INDEX') or TORCH_INDEX).rstrip('/')}/{build}"
    if reachable(index):
        # Older pips reject wheels on that index whose names mix "-" and "_".
        return [["install", "pip>=24"], ["install", "--index-url", index, f"torch=={TORCH}+{build}"]]
    if build != "cpu" and not build.startswith("cu"):
        raise InstallError(
            f"{index} is out of reach, and only it has the {build} build of PyTorch. "
            "Set TORCH_INDEX to a mirror, or BACKEND=cpu to do without the GPU."
        )
    say(f"{index} is out of reach: going on with pip's default index, whose PyTorch also runs on a CPU.")
    if build == "cu126":
        say("That build is for CUDA 13, which this driver or card lacks: Portavox will run on the CPU.")
    # To pip, any build of this version meets the requirement, even one that cannot use the GPU.
    if build != "cpu" and "+" in installed and "+cu" not in installed:
        return [["uninstall", "--yes", "torch"], ["install", f"torch=={TORCH}"]]
    return [["install", f"torch=={TORCH}"]]


def installed_torch(venv: Path) -> str:
    found = [path.name for path in venv.glob("lib/python*/site-packages/torch-*.dist-info")]
    return found[0].removeprefix("torch-").removesuffix(".dist-info") if found else ""


def run(command: list[str], advice: str) -> None:
    if subprocess.run(command, cwd=PROJECT).returncode:
        raise InstallError(advice)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def install() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - whichever python3 is on the path runs this file
        raise InstallError(f"Portavox needs Python 3.11 or later, and this is {platform.python_version()}.")
    venv, build = PROJECT / ".venv", choose_build(os.environ.get("BACKEND", ""))
    say(f"Installing Portavox with the {build} build of PyTorch {TORCH}. BACKEND= chooses another.")
    commands = torch_commands(build, installed_torch(venv))
    if not ((venv / "bin/pip").exists() and (venv / "bin/python").exists()):
        advice = "Python could not create .venv. On Debian and Ubuntu, install the package python3-venv."
        run([sys.executable, "-m", "venv", str(venv)], advice)
    for command in [*commands, ["install", "--editable", ".[dev]", f"torch=={TORCH}"]]:
        run(
            [str(venv / "bin/python"), "-m", "pip", *command], f"`pip {' '.join(command)}` failed: see above."
        )
    say(f"Installed in .venv, with PyTorch {installed_torch(venv)}. `portavox doctor` checks the device.")


if __name__ == "__main__":
    try:
        install()
    except InstallError as error:
        sys.exit(f"error: {error}")
