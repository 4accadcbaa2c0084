"""Every model family on the simulated GPU: its results, its host syncs and its shapes."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import pytest

from portavox_models import Recognizer
from portavox_models.decoding.transducer import STEPS_PER_RUN
from portavox_models.runtime import batch as staging
from portavox_models.runtime.offline import run_batches
from portavox_models.tasks import Transcribe
from support import NEMO, clips
from support.parity import FAMILIES, assert_parity, load
from support.simulated_device import watch

SECOND = 16_000
SPEECH = np.concatenate([clip["audio"] for clip in clips()])


def batch(*seconds, keywords=None):
    return [Transcribe(SPEECH[: int(length * SECOND)], keywords) for length in seconds]


def heard(results):
    return [[(word.word, word.start, word.end) for word in each.transcript.words] for each in results]


def encoder_replays(seen):
    return sum("_fft_r2c" in graph.names or "gelu" in graph.names for graph in seen.replays)


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def recognizer(family):
    return load(family, graphs=family != "starter")  # it is full-size, and a capture takes four passes


def test_results_are_the_cpus(family, recognizer):
    for precision, each in {
        "fp32": load(family, precision="fp32", graphs=family != "starter"),
        "bf16": recognizer,
    }.items():
        assert (each.report.name, each.report.precision) == ("Simulated GPU", precision)
        assert each.report.fallbacks == []
        assert_parity(each, family)


def test_a_warm_batch_takes_one_encoder_replay_and_no_blocking_copy(family, recognizer):
    if family == "starter":
        recognizer = Recognizer.load(NEMO.parent / "transformers/wav2vec2_bin")
    recognizer.runner.run(batch(2, 2))
    with watch() as preparing:
        prepared = recognizer.runner.prepare(batch(1.9, 0.4))
    with watch() as computing:
        outputs = recognizer.runner.compute(prepared)
    with watch() as finishing:
        recognizer.runner.finish(outputs)

    assert (preparing.uploads, preparing.syncs) == (2, 0)  # the audio, and the lengths
    assert (encoder_replays(computing), computing.blocking_copies, computing.uploads) == (1, 0, 0)
    runs = len(computing.replays) - 1
    assert (runs == 0) == (recognizer.loss_type == "ctc")
    assert 0 < computing.syncs <= max(runs, 1)
    assert computing.launches <= 15 + 2 * runs
    assert (finishing.launches, finishing.syncs) == (0, 0)


@pytest.mark.parametrize("model", ["quartznet", "fastconformer_streaming"])
def test_replays_in_any_order_give_the_eager_results(model):
    """Reuse each shape with other lengths and keywords, and read no result until all batches have run."""
    graphs, eager = (load(model, precision="fp32", graphs=graphs) for graphs in (True, False))
    batches = [
        batch(2, 1.1),
        batch(3.5, keywords=eager.compile_keywords(["village"])),
        batch(3.9, 0.3),
        batch(0.6, 1.7),
        batch(2.4, keywords=eager.compile_keywords(["little", "bee"])),
        batch(1.2, 2.9),
    ]
    with ThreadPoolExecutor(1) as other_thread:
        prepared = list(other_thread.map(graphs.runner.prepare, batches))
        found = list(
            other_thread.map(graphs.runner.finish, [graphs.runner.compute(each) for each in prepared])
        )
    with watch() as seen:
        assert list(chain(*found)) == run_batches(eager.runner, iter(batches))
    assert all(any(heard(results)) for results in found)
    assert (seen.replays, graphs.report.fallbacks) == ([], [])


@pytest.mark.parametrize(("model", "level"), [("jasper", 0.02), ("fastconformer_tdt", 0.015)])
def test_keywords_are_searched_by_graphs_too(model, level):
    gpu, cpu = (load(model, device=device, precision="fp32") for device in ("gpu", "cpu"))
    gpu.runner.run(batch(4, 4, keywords=gpu.compile_keywords(["a"])))
    noise = np.random.default_rng(0).normal(0, level, 4 * SECOND).astype(np.float32)  # causes near ties
    words = gpu.runner.compile_keywords([word for clip in clips() for word in clip["text"].split()])
    tasks = [Transcribe(SPEECH[: len(noise)] + noise, keywords) for keywords in (words, None)]
    with watch() as seen:
        boosted, plain = heard(gpu.runner.run(tasks))
    assert [boosted, plain] == heard(cpu.runner.run(tasks))
    assert boosted != plain
    assert (encoder_replays(seen), seen.blocking_copies) == (1, 0)
    assert len(seen.replays) > 1
    assert seen.launches <= 25 + 2 * len(seen.replays)


@pytest.mark.parametrize("model", ["jasper", "fastconformer_tdt"])
def test_a_bias_is_read_by_graphs_too(model):
    gpu, cpu = (load(model, device=device, precision="fp32") for device in ("gpu", "cpu"))
    size, speech = len(cpu.runner.model.vocabulary), SPEECH[: 2 * SECOND]
    first, second = np.random.default_rng(0).normal(0, 10, (2, size)).astype(np.float32)
    gpu.runner.run([Transcribe(speech, bias=first)] * 2)
    tasks = [Transcribe(speech, bias=second), Transcribe(speech, keep_frames=True)]
    with watch() as seen:
        biased, plain = results = gpu.runner.run(tasks)
    assert heard(results) == heard(cpu.runner.run(tasks))
    assert biased.transcript.text != plain.transcript.text and plain.frames is None
    assert (encoder_replays(seen), seen.blocking_copies, seen.uploads) == (1, 0, 3)
    assert seen.launches <= 30 + 2 * len(seen.replays)


def test_a_decoding_step_has_few_operators_even_without_triton():
    recognizer = load("fastconformer_tdt")
    with watch() as seen:
        recognizer.runner.run(batch(1))
    layers = len(recognizer.runner.model.head.prediction.linears) - 1
    assert len(seen.replays[-1].names) / STEPS_PER_RUN <= 30 + 12 * layers


@pytest.mark.parametrize("model", ["jasper", "conformer_rnnt", "fastconformer_tdt"])
def test_no_tensor_is_wider_than_the_encoder_says(model):
    recognizer, sizes = load(model, precision="fp32", graphs=False, convolution="spectral"), []
    recognizer.runner.run(batch(1))  # tables are made once

    def measure(name, args, result):
        if name not in ("t", "transpose", "detach", "alias", "expand", "to") and hasattr(result, "numel"):
            sizes.append(result.numel())
        return result

    with watch(measure):
        recognizer.runner.run(batch(2, 2))
    assert 1 / 4 < max(sizes) / (2 * recognizer.runner.model.encoder.max_elements(2 * SECOND)) <= 1


def test_a_batch_is_split_before_a_tensor_grows_too_large(monkeypatch):
    recognizer, tasks = load("jasper", precision="fp32"), batch(2, 0, 1.5, 1, 1.8, 1.3)
    expected = heard(recognizer.runner.run(tasks))
    monkeypatch.setattr(
        staging, "MAX_TENSOR_ELEMENTS", 3 * recognizer.runner.model.encoder.max_elements(2 * SECOND)
    )
    with watch() as seen:
        assert heard(recognizer.runner.run(tasks)) == expected
    assert {operands[0][0] for name, *operands in seen.shapes if name == "_fft_r2c"} == {1, 2}


def test_a_batch_is_split_before_its_keywords_table_grows_too_large(monkeypatch):
    recognizer = load("jasper", precision="fp32", graphs=False)
    one, other = map(recognizer.compile_keywords, (["bee", "hive"], ["honey"]))
    tasks = batch(1, 2, keywords=one) + batch(1, 2, keywords=other)
    (whole,) = recognizer.runner.prepare(tasks)
    monkeypatch.setattr(staging, "MAX_ARCS", 6)
    assert [len(part.rows) for part in recognizer.runner.prepare(tasks)] == [2, 2]
    assert heard(recognizer.runner.run(tasks)) == heard(
        recognizer.runner.finish(recognizer.runner.compute([whole]))
    )


@pytest.mark.parametrize("model", ["jasper", "fastconformer_tdt"])
def test_scoring_multiplies_matrices_of_few_shapes(model):
    recognizer = load(model, graphs=False)

    def products(seconds, *texts):
        with watch() as seen:
            recognizer.score(SPEECH[: int(seconds * SECOND)], texts)
        return {shape for shape in seen.shapes if shape[0].endswith("mm")}

    products(3.9, "a")  # tables are made once
    three, four = [f"{'a ' * 9}{last}" for last in "abc"], [f"{'a ' * 10}{last}" for last in "abcd"]
    assert products(3.9, *three) == products(3, *four) != set()


@pytest.mark.parametrize("model", ["jasper", "fastconformer_tdt"])
def test_scoring_without_style_gives_the_cpus_losses(model):
    texts, on_cpu = (
        ["Hello, little bee!", "hello 2 bee"],
        Recognizer.load(NEMO / f"{model}.nemo", device="cpu", precision="fp32"),
    )
    found, expected = (
        each.score(SPEECH[:SECOND], texts, "ignore") for each in (load(model, precision="fp32"), on_cpu)
    )
    assert [one.loss for one in found] == pytest.approx([one.loss for one in expected], abs=1e-2)


def test_scoring_fetches_twice_for_any_number_of_texts(recognizer):
    with watch() as seen:
        recognizer.score(SPEECH[:SECOND], ["the little", "seven", "a"])
    assert seen.downloads == 2  # the best paths, then their probabilities with the losses


@pytest.mark.parametrize("convolution", ["direct", "spectral"])
def test_either_convolution(convolution):
    recognizer = load("jasper", precision="bf16", convolution=convolution)
    assert_parity(recognizer, "jasper")
    assert recognizer.report.fallbacks == []


def test_eager_decoding_syncs_once_in_eight_steps():
    recognizer, steps = load("fastconformer_rnnt", graphs=False), []
    recognizer.runner.model.head.output.register_forward_hook(lambda *_: steps.append(1))
    with watch() as seen:
        recognizer.transcribe([clip["audio"] for clip in clips()[:2]])
    assert 1 < seen.syncs <= len(steps) / 8
    assert seen.replays == []


@pytest.mark.parametrize("model", ["jasper", "fastconformer_tdt"])
def test_requests_meet_only_shapes_that_were_warmed_up(monkeypatch, model):
    monkeypatch.setattr("portavox_models.accelerator.shapes.MAX_WARM_UP_SAMPLES", 4 * SECOND)
    recognizer = load(model)
    with watch() as warm:
        recognizer.runner.warm_up(4, 16)
    random = np.random.default_rng(0)
    with watch() as served:
        for rows in (1, 2, 3, 4):
            for longest in (2, 4):
                seconds = random.uniform(longest - 1.7, longest, rows)
                recognizer.runner.run(
                    batch(*seconds, keywords=recognizer.compile_keywords(["bee"] * (rows % 2)))
                )
    assert set(served.replays) <= set(warm.replays)
    assert len({graph.pool for graph in warm.replays}) == 1
    assert {shape for shape in served.shapes if shape[0].endswith(("mm", "convolution"))} <= warm.shapes
    assert len({operands[0] for name, *operands in served.shapes if name == "_fft_r2c"}) == 3 * 2


@pytest.mark.parametrize("model", ["quartznet", "fastconformer_tdt"])
def test_no_depthwise_convolution_may_go_to_the_vendors_library(model):
    allowed = set()

    def note(name, args, result):
        if name in ("convolution", "_convolution") and args[8] > 1:  # groups
            allowed.add(name == "convolution" or args[11])  # cudnn_enabled, which also stands for MIOpen
        return result

    with watch(note):
        load(model).runner.run(batch(1))
    assert allowed == {False}


@pytest.mark.parametrize("name", ["fastconformer_tdt", "jasper"])
def test_a_model_that_was_loaded_again_on_another_thread_has_the_cpus_entropies(name):
    on_cpu, on_gpu = (
        Recognizer.load(NEMO / f"{name}.nemo", device=each, precision="fp32") for each in ("cpu", "auto")
    )
    tasks = [Transcribe(clip["audio"], with_entropies=True) for clip in clips()[:2]]
    on_gpu.runner.run(tasks)
    on_gpu.unload()
    with ThreadPoolExecutor(1) as loader:
        loader.submit(on_gpu.reload).result()
    for found, expected in zip(on_gpu.runner.run(tasks), on_cpu.runner.run(tasks), strict=True):
        assert expected.entropies and found.entropies == pytest.approx(expected.entropies, abs=1e-3)
    assert (on_gpu.report.name, on_gpu.report.fallbacks) == ("Simulated GPU", [])


def test_parakeets_family_never_calls_the_vendors_convolution_library():
    with watch() as seen:
        load("fastconformer_tdt", graphs=False).runner.run(batch(1))
    assert {name for name, *_ in seen.shapes if name.endswith("convolution")} == {"_convolution"}
