"""Cache-aware streaming on the simulated GPU: its graphs, its host syncs and its results."""

import pytest
import torch

from portavox_models import Recognizer
from portavox_models.errors import OutOfMemoryError
from portavox_models.results import join_words
from portavox_models.tasks import Transcribe
from support import clips
from support.references import TOLERANCE, relative_error
from support.simulated_device import watch
from support.streams import MULTILINGUAL, STREAMING, Speaker, speak, take_step

AUDIO = [clip["audio"] for clip in clips()]


@pytest.mark.parametrize(
    ("model", "decoder", "languages"),
    [(STREAMING, "ctc", [None] * 4), (MULTILINGUAL, "auto", ["de", None, "en", "ja"])],
)
def test_replays_give_the_cpus_tokens_while_streams_join_and_the_caches_grow(model, decoder, languages):
    def streamed(device):
        recognizer = Recognizer.load(model, device=device, precision="fp32", decoder=decoder, latency_ms=560)
        speakers = [Speaker(recognizer, *each) for each in zip(AUDIO[:1:-1], languages, strict=True)]
        clip = Transcribe(AUDIO[0], language=languages[0])
        texts = set()

        def beside_a_clip(steps):
            whole, *results = recognizer.runner.run([clip, *steps])
            texts.add(whole.transcript.text)
            return results

        speak(speakers, beside_a_clip, steps_apart=1)
        assert recognizer.report.fallbacks == []
        return speakers, texts

    (found, found_texts), (expected, expected_texts) = streamed("auto"), streamed("cpu")
    assert found_texts == expected_texts
    for one, other in zip(found, expected, strict=True):
        assert one.ids == other.ids != []
        assert relative_error(torch.cat(one.frames), torch.cat(other.frames)) < TOLERANCE


def test_replays_still_use_the_caches_after_only_one_of_them_had_room_to_grow(monkeypatch):
    recognizer = Recognizer.load(STREAMING, precision="fp32", latency_ms=560)
    run, new_empty, allocations = recognizer.runner.run, torch.Tensor.new_empty, []
    [expected] = speak([Speaker(recognizer, AUDIO[5])], run)

    def refuse_the_second(tensor, *shape):
        allocations.append(shape)
        if len(allocations) == 2:
            raise torch.OutOfMemoryError
        return new_empty(tensor, *shape)

    speaker, newcomer = Speaker(recognizer, AUDIO[5]), Speaker(recognizer, AUDIO[0])
    take_step([speaker], run)
    with monkeypatch.context() as patch, pytest.raises(OutOfMemoryError):
        patch.setattr(torch.Tensor, "new_empty", refuse_the_second)
        take_step([newcomer], run)
    take_step([speaker], run)
    speak([speaker, newcomer], run)
    assert relative_error(torch.cat(speaker.frames), torch.cat(expected.frames)) < TOLERANCE


def test_after_the_warm_up_a_step_in_16_bits_is_replays_and_few_launches():
    recognizer = Recognizer.load(STREAMING)
    recognizer.runner.warm_up(max_batch_size=3, max_batch_seconds=2)
    graphs = len(recognizer.runner.graphs.cache)
    speakers = [Speaker(recognizer, audio) for audio in AUDIO[3:]]
    take_step(speakers, recognizer.runner.run)
    with watch() as seen:
        take_step(speakers, recognizer.runner.run)
    speak(speakers, recognizer.runner.run)

    runs = len(seen.replays) - 1  # of the decoder
    assert (runs > 0, seen.blocking_copies, seen.syncs <= runs + 1 + len(speakers)) == (True, 0, True)
    assert seen.launches <= 20 + 3 * runs
    assert [join_words(speaker.words) for speaker in speakers] == [clip["text"] for clip in clips()[3:]]
    assert (recognizer.report.precision, recognizer.report.fallbacks) == ("bf16", [])
    assert len(recognizer.runner.graphs.cache) == graphs
