#!/bin/bash
# Usage: test-images.sh [cpu] [cuda]. Builds the images with buildah on a debootstrapped base, and runs the
# service in each. It needs root and about 25 GB under $TMPDIR, but no container engine, registry or GPU.
#
#   CPU_WHEELS, CUDA_WHEELS   where torch comes from: an index, an absolute folder, or "" for pip's default
#   WHEELS                    the same for every other package
#   MODELSCOPE_ENDPOINT       where the speaker model comes from; by default a local stand-in for ModelScope
#   KEEP=1                    leave buildah's storage behind, to look into a failure
set -euo pipefail
cd "$(dirname "$0")/.."
[ "$(id -u)" = 0 ] || { echo "error: debootstrap and chroot need root" >&2; exit 1; }
if ! { command -v buildah && command -v debootstrap; } >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends buildah debootstrap
fi

work=$(mktemp -d)
clean_up() {
    if [[ -v stand_in ]]; then kill "$stand_in" || true; fi
    if [[ ${KEEP:-} ]]; then echo "kept $work"; else rm -rf --one-file-system "$work"; fi
}
trap clean_up EXIT
trap 'exit 130' INT TERM

buildah() {
    BUILDAH_ISOLATION=chroot command buildah --storage-driver vfs --root "$work/images" --runroot "$work/run" "$@"
}

# Builds a stand-in for the official Python image, with this machine's CA certificates and Hugging Face settings.
make_base() {
    container=$(buildah from scratch)
    root=$(buildah mount "$container")
    debootstrap --variant=minbase --include=python3,python3-dev,python3-venv,ca-certificates bookworm "$root" >/dev/null
    bundle=/etc/ssl/certs/ca-certificates.crt
    cp $bundle "$root$bundle"
    for variable in PATH=/usr/sbin:/usr/bin PIP_CERT=$bundle SSL_CERT_FILE=$bundle \
        $(env | grep -E '^(HF_HUB_(DISABLE_XET|[A-Z]+_TIMEOUT)|HF_ENDPOINT|PIP_DEFAULT_TIMEOUT)=' || true); do
        buildah config --env "$variable" "$container"
    done
    buildah commit --quiet --rm "$container" base
}

# Usage: build BACKEND MODEL. A folder of wheels is mounted where its build argument points.
build() {
    local torch=${1^^}_WHEELS options=(--build-arg "MODEL=$2" --build-arg "WHEELS=${WHEELS:-}")
    options+=(--build-arg "MODELSCOPE_ENDPOINT=$MODELSCOPE_ENDPOINT")
    [[ -v $torch ]] && options+=(--build-arg "TORCH_WHEELS=${!torch}")
    for source in $(printf '%s\n' "${!torch:-}" "${WHEELS:-}" | sort -u); do
        [[ -d $source ]] && options+=(--volume "$source:$source:ro")
    done
    buildah bud --format docker --pull-never --build-arg BASE=localhost/base "${options[@]}" \
        --file "docker/Dockerfile.$1" --tag "portavox:$1" .
}

# Usage: check BACKEND. Runs as the image's own user, with the image's own environment.
check() {
    label='{{index .Docker.Config.Labels "org.opencontainers.image.version"}}'
    version=$(buildah inspect --type image --format "$label" "portavox:$1")
    container=$(buildah from --pull-never "portavox:$1")
    root=$(buildah mount "$container")
    # buildah has no read-only root file system. For a non-root user, closing the world-writable folders equals one.
    chmod go-w "$root"/{tmp,var/tmp,run/lock}
    buildah run --volume "$PWD/tests/deploy/inside_image.py:/inside_image.py:ro" "$container" \
        python /inside_image.py "$1" "$version"
    buildah rm "$container" >/dev/null
    buildah rmi "portavox:$1" >/dev/null
}

if [[ ! ${MODELSCOPE_ENDPOINT:-} ]]; then
    exec 3< <(PYTHONPATH=tests exec .venv/bin/python -m deploy.modelscope)
    stand_in=$!
    read -r MODELSCOPE_ENDPOINT <&3
fi
make_base
for backend in ${*:-cpu cuda}; do
    # One image has the model baked in, and the other downloads it into its volume.
    build "$backend" "$([[ $backend != cpu ]] || echo starter)"
    check "$backend"
done
