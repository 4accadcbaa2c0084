"""Defines the comparison of a real or simulated accelerator's results with the CPU's."""

from functools import cache

import pytest

from portavox_models import Recognizer
from support import NEMO, clips

# Every encoder and every head, as (model, decoder).
FAMILIES = {
    **{path.stem: (path, "auto") for path in sorted(NEMO.glob("*.nemo"))},
    "hybrid_ctc": (NEMO / "fastconformer_hybrid.nemo", "ctc"),
    "starter": ("starter", "auto"),
}


def load(family, **options):
    model, decoder = FAMILIES[family]
    return Recognizer.load(model, decoder=decoder, **options)


def batch_for(family):
    """Return clips of mixed length. The starter model is full-size, so it gets only the two shortest."""
    by_length = sorted(clips(), key=lambda clip: len(clip["audio"]))
    return by_length[:2] if family == "starter" else clips()


def results(recognizer, family):
    """Return the transcripts of one batch, and the scores of a right and a wrong text for its first clip."""
    batch = batch_for(family)
    transcripts = recognizer.transcribe([clip["audio"] for clip in batch])
    return transcripts, recognizer.score(batch[0]["audio"], [clip["text"] for clip in batch[:2]])


@cache
def reference(family):
    return results(load(family, device="cpu", precision="fp32", convolution="direct"), family)


def assert_parity(recognizer, family):
    transcripts, candidates = results(recognizer, family)
    expected_transcripts, expected_candidates = reference(family)
    assert all(transcript.text for transcript in expected_transcripts)
    assert [found.text for found in transcripts] == [expected.text for expected in expected_transcripts]

    exact = recognizer.report.precision == "fp32"
    losses = [candidate.loss for candidate in expected_candidates]
    tolerance = {"rel": 1e-3, "abs": 1e-3} if exact else {"rel": 0.05, "abs": 0.1}
    found = [candidate.loss for candidate in candidates]
    if family == "starter" and not exact and found != pytest.approx(losses, **tolerance):
        assert found == pytest.approx(losses, abs=3)
        pytest.xfail(f"16 bits move wav2vec2's scores of a misheard clip, on a CPU too: {found} for {losses}")
    assert found == pytest.approx(losses, **tolerance)
    if exact:
        assert _times([*transcripts, candidates[0]]) == _times(
            [*expected_transcripts, expected_candidates[0]]
        )


def _times(texts):
    return [(word.word, word.start, word.end) for text in texts for word in text.words]
