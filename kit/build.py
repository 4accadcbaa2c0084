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

from kit import attention
from portavox.pipeline.vad import NETWORK_FILE

ROOT = Path(__file__).resolve().parents[1]
MOST_BYTES = 40 << 20
PROVIDED = {"torch", "numpy", "safetensors", "sentencepiece", "tokenizers", "onnxruntime", "httpx"}
# For compressed audio, downloads, speakers, error rates, steering a language, Wyoming and tracing.
LEFT_OUT = {
    "av",
    "huggingface-hub",
    "scipy",
    "jiwer",
    "num2words",
    "opentelemetry-exporter-otlp-proto-http",
    "opentelemetry-sdk",
    "whisper-normalizer",
    "wordfreq",
    "wyoming",
}
GLIBC = range(17, 29)  # 2.17 to 2.28, which is PyTorch's own floor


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
            archive.add(folder, folder.name, filter=_for_anyone)
    if (size := target.stat().st_size) >= MOST_BYTES:
        target.unlink()
        sys.exit(f"The kit came to {size / 2**20:.1f} MiB, and must stay under {MOST_BYTES >> 20}.")
    print(f"{target.relative_to(ROOT)}: {size / 2**20:.1f} MiB")


def gather_data(folder: Path, attention_model: str | Path) -> None:
    for pattern in ("nemo/*.nemo", "nemo/losses.*", "nemo/clips/*.flac", "transformers/*/*"):
        for path in (fixtures := ROOT / "tests/fixtures").glob(pattern):
            (copy := folder / path.relative_to(fixtures)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    attention.record(attention_model, folder)


def wheel_names() -> list[str]:
    """What the project needs and the machine lacks: the images' versions of them are what is carried."""
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    names = [re.split("[<=>~!;]", each)[0] for each in needed]
    return [name for name in names if name not in PROVIDED | LEFT_OUT]


def _gather_wheels(folder: Path, python: str, machine: str) -> None:
    pip = [sys.executable, "-m", "pip", "--quiet"]
    platforms = [f"manylinux2014_{machine}", *(f"manylinux_2_{minor}_{machine}" for minor in GLIBC)]
    download = [*pip, "download", "--only-binary=:all:", f"--python-version={python}", f"--dest={folder}"]
    download += [f"--constraint={ROOT / 'docker/requirements.txt'}", *(f"--platform={p}" for p in platforms)]
    # Of Silero only a model file is read, and its requirements would bring a second PyTorch.
    subprocess.run([*download, *(name for name in wheel_names() if name != "silero-vad")], check=True)
    subprocess.run([*download, "--no-deps", "silero-vad"], check=True)
    subprocess.run([*pip, "wheel", "--no-deps", f"--wheel-dir={folder}", ROOT], check=True)
    _drop_other_networks(*folder.glob("silero_vad-*.whl"))
    for name in PROVIDED:  # that another package asked for
        for wheel in folder.glob(f"{name}-*.whl"):
            wheel.unlink()


def _drop_other_networks(wheel: Path) -> None:
    """Silero ships its network in five formats."""
    with zipfile.ZipFile(wheel) as whole:
        names = [name for name in whole.namelist() if name == NETWORK_FILE or ".dist-info/" in name]
        kept = {name: whole.read(name) for name in names}
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as slim:
        for name, content in kept.items():
            slim.writestr(name, content)


def _for_anyone(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    member.mode |= 0o444
    return member


if __name__ == "__main__":
    main()
