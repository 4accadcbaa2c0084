"""`WS /v1/realtime` speaks OpenAI's Realtime protocol, on top of the sessions of `portavox.streaming`."""
