"""Adds a decoder from outside the package, and transcribes with it."""

import numpy as np
import pytest

from portavox_models import CheckpointError, InputError, Recognizer
from portavox_models.capabilities import Capabilities
from portavox_models.checkpoints import Checkpoint
from portavox_models.decoding.decoder import Decoder, decoder_for
from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.nn.heads import Head
from portavox_models.nn.model import Model
from portavox_models.text.vocabulary import Vocabulary
from support import NEMO, clips

SPEECH = clips()[0]["audio"]
SECOND = 16_000


class ClockHead(Head):
    loss_type = "ctc"
    labels = width = 3
    blank = 2


@decoder_for.register(ClockHead)
class ClockDecoder(Decoder[ClockHead]):
    """Says "tick" and "tock" alternately, one for each 25 frames."""

    def decode_in_steps(self, batch):
        hypotheses = []
        for length in batch.lengths.tolist():
            starts = list(range(0, length - 24, 25))
            ids = [index % 2 for index in range(len(starts))]
            hypotheses.append(Hypothesis(ids, starts, [start + 5 for start in starts], [0.0] * len(ids)))
            yield
        return lambda: hypotheses


def load_with_head(head):
    """Load Jasper's encoder, which gives 50 frames a second, under this head."""
    build = Checkpoint.build

    def build_with_head(checkpoint, *options):
        encoder = build(checkpoint, *options).encoder
        return Model(encoder, head, Vocabulary(["▁tick", "▁tock"], list), languages=("de", "en"))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpoint, "build", build_with_head)
        return Recognizer.load(NEMO / "jasper.nemo", device="cpu", precision="fp32")


@pytest.fixture(scope="module")
def recognizer():
    return load_with_head(ClockHead())


def test_a_new_decoder_transcribes(recognizer):
    recognizer.runner.warm_up(max_batch_size=2, max_batch_seconds=8)
    long, short = recognizer.transcribe([np.resize(SPEECH, 2 * SECOND), SPEECH[:SECOND]])
    assert (long.text, short.text) == ("tick tock tick tock", "tick tock")
    assert [(word.start, word.end) for word in short.words] == [(0, 0.1), (0.5, 0.6)]


def test_what_a_decoder_does_not_declare_is_refused(recognizer):
    assert recognizer.capabilities == Capabilities(languages=("de", "en"))
    with pytest.raises(InputError, match="cannot boost keywords"):
        recognizer.transcribe([SPEECH], keywords=["tick"])
    with pytest.raises(InputError, match="cannot score"):
        recognizer.score(SPEECH, ["tick"])
    with pytest.raises(InputError, match="ensemble"):
        recognizer.runner.usual_entropy()


def test_a_head_without_a_decoder_is_named():
    class OrphanHead(Head):
        pass

    with pytest.raises(CheckpointError, match="No decoder is registered for OrphanHead"):
        load_with_head(OrphanHead())


@pytest.mark.parametrize("name", ["jasper", "fastconformer_tdt"])
def test_the_built_in_decoders_bias_only_a_model_with_several_languages(name):
    decoder = Recognizer.load(NEMO / f"{name}.nemo", device="cpu", precision="fp32").runner.decoder
    biases = [decoder.capabilities(known).language_bias for known in [(), ("en",), ("de", "en")]]
    assert biases == [False, False, True]
