#!/bin/sh
# Installs Portavox into /opt/portavox, and downloads the model that the build argument MODEL names, if any.
# Such an image runs offline, so it gets the speaker model too, unless BAKE_SPEAKER_MODEL is false.
set -eu
cd /src
. docker/pip.sh

pip_install "$WHEELS" --no-deps .
/opt/portavox/bin/pip check
install -m 0644 docker/healthcheck.py /opt/portavox/

if [ -n "$MODEL" ]; then
    case $BAKE_SPEAKER_MODEL in
        true) speakers=--speakers=auto ;;
        false) speakers= ;;
        *) echo "error: BAKE_SPEAKER_MODEL must be true or false" >&2; exit 1 ;;
    esac
    # Loading the model, not just fetching it, fails the build on one that could not be served.
    scratch=$(mktemp -d)
    load() {
        HOME=$scratch HF_HOME=$scratch PORTAVOX_CACHE_DIR=/opt/model HF_HUB_CACHE=/opt/model/hub \
            /opt/portavox/bin/portavox transcribe --model "$MODEL" --device cpu --precision fp32 $speakers \
            models/portavox_models/starter/sample.wav
    }
    load
    if ls -d /opt/model/unpacked-* >/dev/null 2>&1; then
        # A gzipped model's unpacked copy is cached by modification time, and a layer keeps only whole seconds.
        find /opt/model -type f -exec touch -d 2000-01-01 {} +
        load
    fi
    rm -rf "$scratch" /opt/model/checks  # self-test results from the build machine do not apply elsewhere
    chmod -R a+rX /opt/model
fi
