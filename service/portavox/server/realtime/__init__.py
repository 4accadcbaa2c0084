"""WS /v1/realtime: OpenAI's Realtime protocol, over the sessions of `portavox.streaming`."""
