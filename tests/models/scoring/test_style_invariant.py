"""`style="ignore"` on every model family."""

import functools

import numpy as np
import pytest

from portavox_models import InputError, Recognizer
from portavox_models.scoring import restyling
from support import NEMO, clips

AUDIO = clips()[5]["audio"]
RIGHT = "anna's rabbit sleeps between three fuzzy pillows"

pytestmark = pytest.mark.parametrize(
    "name", ["jasper", "conformer_rnnt", "conformer_multiblank", "fastconformer_tdt"]
)


@functools.cache
def load(name):
    return Recognizer.load(NEMO / f"{name}.nemo", device="cpu", precision="fp32")


def test_style_costs_nothing(name):
    texts = [RIGHT, RIGHT.upper(), "“Anna’s rabbit, sleeps — between 3 fuzzy-pillows!” 😀"]
    plain, upper, marked = load(name).score(AUDIO, texts, "ignore")
    assert plain.loss == upper.loss == marked.loss < 0.5
    assert [word.word for word in marked.words] == [word for word in texts[2].split() if word not in "—😀"]
    assert min(word.confidence for word in marked.words) > 0.8
    [transcript] = load(name).transcribe([AUDIO])
    assert [word.start for word in plain.words] == [word.start for word in transcript.words]
    assert (
        plain.loss <= load(name).score(AUDIO, [transcript.text])[0].loss + 1e-3
    )  # it sums over more spellings


def test_words_still_count(name):
    texts = [RIGHT.replace("three", other) for other in ("seven", "7,", "SEVEN")]
    wrong, *restyled = load(name).score(AUDIO, texts, "ignore")
    assert wrong.loss > 5
    assert [candidate.loss for candidate in restyled] == [wrong.loss] * 2
    assert [word.word for word in wrong.words if word.confidence < 0.5] == ["seven"]


def test_missing_words_are_pointed_to(name):
    right, short, empty = load(name).score(AUDIO, [RIGHT, RIGHT.replace("sleeps between ", ""), ""], "ignore")
    [transcript] = load(name).transcribe([AUDIO])
    [gap] = short.unscripted
    assert (gap.start, gap.end, gap.text) == (
        transcript.words[2].start,
        transcript.words[3].end,
        "sleeps between",
    )
    assert (right.unscripted, [gap.text for gap in empty.unscripted]) == ((), [transcript.text])
    assert 5 < short.loss < empty.loss


def test_bounding_the_times_of_labels_hardly_changes_the_loss(name, monkeypatch):
    texts = [RIGHT, RIGHT.replace("rabbit", "apple")]
    bounded = [candidate.loss for candidate in load(name).score(AUDIO, texts, "ignore")]
    monkeypatch.setattr(restyling, "MAX_SHIFT_SECONDS", 100)
    assert bounded == pytest.approx([one.loss for one in load(name).score(AUDIO, texts, "ignore")], abs=0.1)


def test_silence_and_refusals(name):
    assert [one.loss for one in load(name).score(np.zeros(0), ["hello", "…"], "ignore")] == [None, 0]
    assert load(name).score(np.zeros(8_000), ["hello"], "ignore")[0].loss > 0
    with pytest.raises(InputError, match="cannot spell '语'"):
        load(name).score(AUDIO, ["语"], "ignore")
    with pytest.raises(InputError, match="`style` is"):
        load(name).score(AUDIO, [RIGHT], "loose")
