"""Every live protocol streams with a model that can, at the latency that the flag names."""

from support import clips, listen, live, wyoming_client
from support.server import serve
from support.streams import STREAMING

CLIP = clips()[5]
TEXT_AT_160_MS = "it's rabbit sleeps between three fuzzy pillows"  # as NeMo recorded; by default it is right
STEPS = 20  # the clip has 41 frames, and a chunk has two


def test_each_protocol_gets_the_text_in_one_step_for_each_chunk():
    def batched_tasks():
        return server.metric("portavox_batch_size_sum")

    with serve("--latency-ms", 160, "--wyoming-port", 0, model=STREAMING) as server:
        with live.session(server) as client:
            assert client.say(CLIP["audio"])["transcript"] == TEXT_AT_160_MS
        assert client.seen(live.DELTA)[0]["delta"] == "it's"
        assert batched_tasks() > STEPS
        assert wyoming_client.say(server, CLIP["audio"])["text"] == TEXT_AT_160_MS
        assert batched_tasks() > 2 * STEPS
        messages = listen.transcribe(server, live.pcm(CLIP["audio"]))
        assert listen.text_of(*listen.results(messages)) == TEXT_AT_160_MS
        assert batched_tasks() > 3 * STEPS
