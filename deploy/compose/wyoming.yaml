# A port for Home Assistant. It has no keys, so it is published apart from the API. Add it to a back end's file:
#   docker compose -f deploy/compose/cpu.yaml -f deploy/compose/wyoming.yaml up
services:
  portavox:
    environment:
      PORTAVOX_WYOMING_PORT: "10300"
      # The addresses or networks that may use it, with commas. With API keys the server needs this to start.
      PORTAVOX_WYOMING_ALLOW:
    ports:
      - ${WYOMING_ADDRESS:-127.0.0.1}:${WYOMING_PORT:-10300}:10300
