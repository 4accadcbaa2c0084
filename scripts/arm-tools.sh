#!/bin/sh
# Usage: arm-tools.sh FOLDER. Installs a cross-compiler and QEMU, and puts a Python for Arm with PyTorch in FOLDER.
# Only compiled packages are installed for Arm. It takes the others from .venv, which must have the same Python.
set -eu
python_version=3.11 debian_release=bookworm
torch=2.10.0  # the last release whose Arm wheel on pip's default index needs no CUDA libraries
compiled="cffi numpy pydantic-core pyyaml rapidfuzz safetensors sentencepiece soundfile soxr"

if ! { command -v aarch64-linux-gnu-gcc && command -v qemu-aarch64 && command -v mmdebstrap; } >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user mmdebstrap >/dev/null
fi
.venv/bin/python -V | grep -qF " $python_version." || { echo "error: .venv needs Python $python_version" >&2; exit 1; }

rm -rf "$1"
mkdir -p "$1"
mmdebstrap --quiet --mode=chrootless --variant=extract --arch=arm64 --include=python3,libstdc++6 \
    $debian_release "$1/root"
.venv/bin/python -m pip list --format=freeze --exclude torch --exclude-editable >"$1/versions.txt"
.venv/bin/python -m pip install --quiet --no-deps --no-compile --target "$1/packages" --constraint "$1/versions.txt" \
    --only-binary=:all: --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 torch==$torch $compiled
# Emulated, Python takes minutes to compile what it imports. The folders left out are never imported.
.venv/bin/python -m compileall -q -x '/(tests|_inductor|onnx|distributed/_?[a-z]+|testing/_internal)/' \
    "$1/root/usr/lib/python$python_version" "$1/packages/torch" "$1/packages/numpy"
