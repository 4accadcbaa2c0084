"""Write dist/device-kit.tar.gz. It needs pip's index, and Parakeet from the Hub or its cache."""

import argparse
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import zipfile
from pathlib import Path

from kit import attention, stubs
from portavox.pipeline.vad import NETWORK_FILE

ROOT = Path(__file__).resolve().parents[1]
MAX_ARCHIVE_BYTES = 40 << 20
# The packages that the borrowed machine must have. Those in `stubs.LEFT_OUT` are not carried either.
PROVIDED = {"torch", "numpy", "safetensors", "sentencepiece", "tokenizers", "onnxruntime", "httpx"}
BABEL_LOCALES = {"root", "en"}
GLIBC_MINOR_VERSIONS = range(17, 29)  # wheels may need up to glibc 2.28, as PyTorch itself does


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", help="the machine's version of Python (default: 3.12)")
    parser.add_argument("--machine", default="x86_64", help="its processor (default: x86_64)")
    options = parser.parse_args()
    target = ROOT / "dist/device-kit.tar.gz"
    target.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "device-kit")
        shutil.copytree(ROOT / "kit", folder / "kit", ignore=shutil.ignore_patterns("__pycache__"))
        (folder / "kit/run.sh").rename(folder / "run.sh")
        shutil.copy(ROOT / "docs/guides/device-kit.md", folder / "README.md")
        _gather_wheels(folder / "wheels", options.python, options.machine)
        gather_data(folder / "data", "parakeet")
        with tarfile.open(target, "w:gz", compresslevel=6) as archive:
            archive.add(folder, folder.name, filter=_without_owner)
    if (size := target.stat().st_size) >= MAX_ARCHIVE_BYTES:
        target.unlink()
        sys.exit(f"The kit came to {size / 2**20:.1f} MiB, and must stay under {MAX_ARCHIVE_BYTES >> 20}.")
    print(f"{target.relative_to(ROOT)}: {size / 2**20:.1f} MiB")


def gather_data(folder: Path, attention_model: str | Path) -> None:
    """Copy the tests' tiny models and clips into `folder`, and record the inputs of attention there."""
    for pattern in ("nemo/*.nemo", "nemo/losses.*", "nemo/clips/*.flac", "transformers/*/*"):
        for path in (fixtures := ROOT / "tests/fixtures").glob(pattern):
            (copy := folder / path.relative_to(fixtures)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    attention.record(attention_model, folder)


def wheel_names() -> list[str]:
    """Return the project's dependencies that the kit carries as wheels."""
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    names = [re.split("[<=>~!;]", each)[0] for each in needed]
    return [name for name in names if name not in PROVIDED and name not in stubs.LEFT_OUT]


def _gather_wheels(folder: Path, python: str, machine: str) -> None:
    """Download the dependencies at the Docker images' versions, and build Portavox's own wheel."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    platforms = [
        f"manylinux2014_{machine}",
        *(f"manylinux_2_{minor}_{machine}" for minor in GLIBC_MINOR_VERSIONS),
    ]
    download = [*pip, "download", "--only-binary=:all:", f"--python-version={python}", f"--dest={folder}"]
    download += [f"--constraint={ROOT / 'docker/requirements.txt'}", *(f"--platform={p}" for p in platforms)]
    # Portavox reads only a model file from silero-vad, whose dependencies would bring a second PyTorch.
    subprocess.run([*download, *(name for name in wheel_names() if name != "silero-vad")], check=True)
    subprocess.run([*download, "--no-deps", "silero-vad"], check=True)
    subprocess.run([*pip, "wheel", "--no-deps", f"--wheel-dir={folder}", ROOT], check=True)
    for name in PROVIDED:  # pip also downloaded those that another package depends on
        for wheel in folder.glob(f"{name}-*.whl"):
            wheel.unlink()
    for wheel in folder.glob("*.whl"):
        _shrink(wheel)


def _shrink(wheel: Path) -> None:
    """Rewrite a wheel with only the files that the kit needs, in LZMA, which is a quarter smaller."""
    with zipfile.ZipFile(wheel) as whole:
        kept = {name: whole.read(name) for name in whole.namelist() if _is_needed(name)}
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_LZMA) as small:
        for name, content in kept.items():
            small.writestr(name, content)


def _is_needed(name: str) -> bool:
    """Return False for Silero's other networks and its code, and for Babel's other locales."""
    if name.startswith("silero_vad/"):
        return name == NETWORK_FILE
    if name.startswith("babel/locale-data/"):
        return Path(name).stem in BABEL_LOCALES
    return True


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Make a file of the archive readable by anyone, and drop the name of who built it."""
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    member.mode |= 0o444
    return member


if __name__ == "__main__":
    main()
