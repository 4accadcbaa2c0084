#!/bin/sh
# Installs Portavox into /opt/portavox, and downloads the model that the build argument MODEL names, if any.
set -eu
cd /src
. docker/pip.sh

pip_install "$WHEELS" --no-deps .
/opt/portavox/bin/pip check
install -m 0644 docker/healthcheck.py /opt/portavox/

if [ -n "$MODEL" ]; then
    # Loading the model, not just fetching it, fails the build on one that could not be served.
    scratch=$(mktemp -d)
    HOME=$scratch HF_HOME=$scratch PORTAVOX_CACHE_DIR=/opt/model HF_HUB_CACHE=/opt/model/hub \
        /opt/portavox/bin/portavox transcribe --model "$MODEL" --device cpu --precision fp32 \
        models/portavox_models/starter/sample.wav
    rm -rf "$scratch" /opt/model/checks  # a verdict on the building machine says nothing of the serving one
    chmod -R a+rX /opt/model
fi
