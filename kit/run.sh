#!/bin/sh
# Usage: run.sh OUT_DIR [options]. PYTHON names the interpreter that has PyTorch.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3}
site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT

# Unpacked rather than installed: the machine may have no pip, and is left as it was.
"$python" - "$site" "$here"/wheels/*.whl <<'PY'
import sys, zipfile
for wheel in sys.argv[2:]:
    zipfile.ZipFile(wheel).extractall(sys.argv[1])
PY
PYTHONSAFEPATH=1 PYTHONPATH="$here:$site${PYTHONPATH:+:$PYTHONPATH}" "$python" -m kit --data "$here/data" "$@"
