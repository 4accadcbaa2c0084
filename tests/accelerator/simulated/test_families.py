"""Every model family on the simulated GPU: its results, its host syncs and its shapes."""

import numpy as np
import pytest

from portavox_models.decoding import transducer
from portavox_models.results import Job
from support import clips
from support.parity import FAMILIES, assert_parity, load
from support.simulated_device import watch

SECOND = 16_000
SPEECH = np.concatenate([clip["audio"] for clip in clips()])


def batch(*seconds):
    return [Job(SPEECH[: int(length * SECOND)]) for length in seconds]


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def recognizer(family):
    return load(family)


def test_results_are_the_cpus(family, recognizer):
    for precision, each in {"fp32": load(family, precision="fp32"), "bf16": recognizer}.items():
        assert (each.backend.name, each.backend.precision) == ("Simulated GPU", precision)
        assert each.backend.fallbacks == []
        assert_parity(each, family)


def test_syncs_and_shapes(recognizer):
    recognizer.run(batch(2, 2))
    with watch() as first:
        recognizer.run(batch(1.9, 0.4))
    with watch() as second:
        recognizer.run(batch(0.7, 1.2))
    assert first.shapes == second.shapes
    for seen in (first, second):
        # CTC fetches its result once. A transducer fetches once for each replay, which is 8 steps.
        assert seen.syncs == (1 if recognizer.loss_type == "ctc" else len(seen.replays)) > 0


def test_scoring_fetches_twice_for_any_number_of_texts(recognizer):
    with watch() as seen:
        recognizer.score(SPEECH[:SECOND], ["the little", "seven", "a"])
    assert seen.downloads == 2  # the best paths, then their probabilities with the losses


@pytest.mark.parametrize("convolution", ["direct", "spectral"])
def test_either_convolution(convolution):
    recognizer = load("jasper", precision="bf16", convolution=convolution)
    assert_parity(recognizer, "jasper")
    assert recognizer.backend.fallbacks == []


@pytest.mark.parametrize("keywords", [(), ("village",)])
def test_eager_decoding_syncs_once_in_eight_steps(monkeypatch, keywords):
    recognizer = load("fastconformer_rnnt", graphs=False)
    steps, step = [], transducer._Loop._step
    monkeypatch.setattr(transducer._Loop, "_step", lambda *args: steps.append(step(*args)))
    with watch() as seen:
        recognizer.transcribe([clip["audio"] for clip in clips()[:2]], keywords)
    assert len(steps) > 8
    assert seen.replays == []


@pytest.mark.parametrize("model", ["jasper", "fastconformer_tdt"])
def test_requests_meet_only_shapes_that_were_warmed_up(monkeypatch, model):
    monkeypatch.setattr("portavox_models.accelerator.shapes._LONGEST_WARMED", 4 * SECOND)
    recognizer = load(model)
    with watch() as warm:
        recognizer.warm_up(4, 16)
    random = np.random.default_rng(0)
    with watch() as served:
        for rows in (1, 2, 3, 4):
            for longest in (2, 4):
                recognizer.run(batch(*random.uniform(longest - 1.7, longest, rows)))
    assert served.shapes <= warm.shapes
    assert len({operands[0] for name, *operands in served.shapes if name == "_fft_r2c"}) == 3 * 2


@pytest.mark.parametrize("model", ["quartznet", "fastconformer_tdt"])
def test_no_depthwise_convolution_may_go_to_the_vendors_library(model):
    allowed = set()

    def note(name, args, result):
        if name in ("convolution", "_convolution") and args[8] > 1:  # groups
            allowed.add(name == "convolution" or args[11])  # cudnn_enabled, which also stands for MIOpen
        return result

    with watch(note):
        load(model).run(batch(1))
    assert allowed == {False}
