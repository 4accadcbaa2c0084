#!/bin/sh
# Usage: test-arm.sh FOLDER [PYTEST_ARGUMENT...]. Tests the libraries in FOLDER/native on emulated Arm processors.
# FOLDER comes from arm-tools.sh.
set -eu
tools=$(realpath "$1")
shift
export OMP_NUM_THREADS=1 PORTAVOX_TEST_HOST_RESULTS="$tools/host-results.pt"
PYTHONPATH="tests:${PYTHONPATH:-}" .venv/bin/python -m arm.results "$PORTAVOX_TEST_HOST_RESULTS"
pure_packages=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')

# Usage: emulate CPU INSTRUCTION_SET [PYTEST_ARGUMENT...], where the CPU has no better instruction set.
emulate() {
    cpu=$1 instruction_set=$2
    shift 2
    PYTHONPATH="models:$tools/packages:$pure_packages" PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 OMP_WAIT_POLICY=passive \
        PORTAVOX_TEST_NATIVE="$tools/native" PORTAVOX_TEST_INSTRUCTION_SET=$instruction_set \
        qemu-aarch64 -cpu "$cpu" -L "$tools/root" "$tools/root/usr/bin/python3" \
        -m pytest tests/arm tests/models/kernels/cpu/test_native.py "$@"
}

emulate neoverse-n1 dotprod "$@"  # as in Graviton 2 and Ampere Altra, and like a Raspberry Pi 5
emulate max,sve=off,pauth=off i8mm_bf16 -k "not dotprod" "$@"
