# RENDER_GID=$(stat -c %g /dev/kfd) docker compose -f deploy/compose/rocm.yaml up
name: portavox
include:
  - monitoring.yaml

services:
  portavox:
    extends: {file: common.yaml, service: portavox}
    image: portavox:rocm
    build:
      dockerfile: docker/Dockerfile.rocm
    devices:
      - /dev/kfd
      - /dev/dri
    # The ids are the host's: a group's name means nothing inside the image.
    group_add:
      - ${RENDER_GID:?set it to what stat -c %g /dev/kfd prints}
      - ${VIDEO_GID:-44}
    volumes:
      - miopen:/miopen

volumes:
  models:
  spool:
  miopen:
