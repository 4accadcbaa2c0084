# The service's settings that all back ends share. The other files extend it.
services:
  portavox:
    restart: unless-stopped
    pull_policy: build
    build:
      context: ../..
      args: [BASE, TORCH_WHEELS, WHEELS]
    environment:
      PORTAVOX_MODEL: ${PORTAVOX_MODEL:-parakeet}
      PORTAVOX_PRECISION:
      PORTAVOX_API_KEY:
      HF_TOKEN:
    # Any other setting goes in this file.
    env_file:
      - path: .env
        required: false
    ports:
      - ${PUBLISH_ADDRESS:-127.0.0.1}:${PUBLISH_PORT:-8000}:8000
    volumes:
      - models:/models
      - spool:/spool
    read_only: true
    tmpfs:
      - /tmp
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    stop_grace_period: 10m
