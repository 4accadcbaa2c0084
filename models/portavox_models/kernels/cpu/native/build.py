"""Compiles the C files of this folder into one library for each instruction set.

Installation runs this file, so it uses only the standard library. By hand: python build.py [FOLDER [FLAG...]]
CC names the compiler. A cross-compiler builds the libraries of the architecture that it targets.
"""

import hashlib
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path(__file__).parent
_AVX2 = ("avx2", "fma")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512vl", "avx512dq")
# By architecture and the best first, each with the features that it needs, as GCC names them.
INSTRUCTION_SETS = {
    "x86_64": {
        "avx512_bf16": (*_AVX512, "avx512vnni", "avx512bf16"),
        "avx512_vnni": (*_AVX512, "avx512vnni"),
        "avx_vnni": (*_AVX2, "avxvnni"),
        "avx512": _AVX512,
        "avx2": _AVX2,
    },
    "aarch64": {
        "i8mm_bf16": ("dotprod", "i8mm", "bf16"),
        "dotprod": ("dotprod",),
    },
}
_FLAGS = (
    "-O3",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fopenmp",
    "-fvisibility=hidden",
    "-fPIC",
    "-shared",
)


def library_path(instruction_set: str, folder: Path = FOLDER) -> Path:
    """Return the library's path. Its name holds a digest of the source, so a stale build is never loaded."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(FOLDER.glob("*.[ch]"))))
    return folder / f"{instruction_set}-{digest.hexdigest()[:8]}.so"


def build(instruction_set: str, folder: Path = FOLDER, flags: Sequence[str] = ()) -> Path:
    """Compile one library.

    Raises OSError without a compiler, and CalledProcessError if it lacks OpenMP or these instructions.
    """
    target = library_path(instruction_set, folder)
    command = [*_compiler(), *_FLAGS, *_feature_flags(instruction_set), *flags]
    subprocess.run([*command, *sorted(FOLDER.glob("*.c")), "-lm", "-o", target], check=True)
    return target


def build_all(folder: Path = FOLDER, flags: Sequence[str] = ()) -> list[Path]:
    """Replace the libraries in `folder` with all that this machine's compiler can build, and return them."""
    folder.mkdir(exist_ok=True)
    for old in folder.glob("*.so"):
        old.unlink()
    try:
        names = INSTRUCTION_SETS.get(target_architecture(), {})
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"Going on without the native kernels: {error}")
        return []
    with ThreadPoolExecutor() as pool:
        builds = {name: pool.submit(build, name, folder, flags) for name in names}
    for name, done in builds.items():
        if done.exception():
            print(f"Going on without the native kernels for {name}: {done.exception()}")
    return [done.result() for done in builds.values() if not done.exception()]


def target_architecture() -> str:
    """Return the architecture for which the compiler builds, such as "aarch64"."""
    return subprocess.check_output([*_compiler(), "-dumpmachine"], text=True).partition("-")[0]


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or "cc")


def _feature_flags(instruction_set: str) -> list[str]:
    if features := INSTRUCTION_SETS["aarch64"].get(instruction_set):
        return ["-march=" + "+".join(["armv8.2-a", *features])]
    return [f"-m{feature}" for feature in INSTRUCTION_SETS["x86_64"][instruction_set]]


if __name__ == "__main__":
    build_all(Path(sys.argv[1]) if sys.argv[1:] else FOLDER, sys.argv[2:])
