#!/bin/sh
# Usage: claim-gpu.sh FOLDER GPUS COMMAND... Runs COMMAND on the first GPU that no other replica holds.
# Compose does not tell a replica its index, so each claims a GPU by locking a file in a shared folder.
# The lock lasts as long as the process, however that ends.
set -eu
folder=$1 gpus=$2
shift 2

mkdir -p "$folder"
for index in $(seq 0 $((gpus - 1))); do
    exec 9>"$folder/$index"
    if flock --nonblock 9; then
        export PORTAVOX_DEVICE="${PORTAVOX_DEVICE%:*}:$index"
        exec "$@"
    fi
done
echo "error: all $gpus GPUs are taken by other replicas" >&2
exit 1
