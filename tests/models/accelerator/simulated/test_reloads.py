"""An extra model is unloaded and loaded again beside a default model, whose graphs must stay unharmed."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from portavox_models import checkpoints
from portavox_models.accelerator import graphs, memory, streams
from support import clips
from support.parity import load, reference
from support.server import PATIENCE
from support.simulated_device import DEVICE, Graph, watch

SHORT_CLIP = clips()[0]["audio"][:8_000]


@pytest.fixture(scope="module")
def default():
    return load("jasper")


def test_destroying_a_graph_breaks_the_others_of_its_stream():
    x = torch.ones(1, device=DEVICE)
    kept, destroyed = Graph(), Graph()
    with kept.record(stream=torch.cuda.Stream()):
        x.add_(1)
    with destroyed.record(stream=[torch.cuda.Stream() for _ in range(32)][-1]):
        x.add_(1)
    kept.replay()
    del destroyed
    with pytest.raises(torch.AcceleratorError, match="illegal memory access"):
        kept.replay()


def test_a_hundred_reloads_share_no_stream_with_a_busy_default_model(default, monkeypatch):
    monkeypatch.setattr(memory, "release", lambda device: None)  # 100 full collections would take long
    extra = load("jasper")
    with watch() as first:
        expected = default.transcribe([SHORT_CLIP])
    extra_streams = set()
    for reload in range(100):
        extra.unload()
        extra.reload()
        x = torch.ones(1, device=DEVICE)
        with watch() as seen:
            extra.runner.graphs.capture(graphs.ENCODING, x.neg_, [x])()
        extra_streams.add(seen.replays.pop().stream)
        seen.replays.clear()
        if reload % 4 == 3:
            assert default.transcribe([SHORT_CLIP]) == expected
    assert len(extra_streams) > 16  # so the reloads went round the pool
    assert extra_streams.isdisjoint({graph.stream for graph in first.replays})
    assert default.report.fallbacks == []


def test_a_model_runs_eagerly_if_every_stream_is_reserved(monkeypatch):
    monkeypatch.setattr(gc, "collect", lambda: 0)
    recognizer = load("jasper")
    others = [Graph() for _ in range(streams.POOL_STREAMS)]
    for graph in others:
        streams.reserve(graph)
    assert recognizer.transcribe([clips()[0]["audio"]])[0].text == reference("jasper")[0][0].text
    assert [each.instead for each in recognizer.report.fallbacks] == ["eager encoding"]


def test_a_new_shape_does_not_wait_for_a_reload_and_is_captured_after_it(monkeypatch):
    default, extra = load("fastconformer_tdt"), load("jasper")
    is_loading, may_finish = threading.Event(), threading.Event()
    real_build = checkpoints.Checkpoint.build

    def slow_build(*args):
        is_loading.set()
        assert may_finish.wait(PATIENCE)
        return real_build(*args)

    monkeypatch.setattr(checkpoints.Checkpoint, "build", slow_build)
    extra.unload()
    with ThreadPoolExecutor(1) as loader:
        reloading = loader.submit(extra.reload)
        assert is_loading.wait(PATIENCE)
        with watch() as during:
            [eager] = default.transcribe([clips()[0]["audio"]])
        may_finish.set()
        reloading.result()
    with watch() as after:
        [replayed] = default.transcribe([clips()[0]["audio"]])
    assert eager.text == replayed.text == reference("fastconformer_tdt")[0][0].text
    assert (len(set(during.replays)), len(set(after.replays))) == (0, 2)
