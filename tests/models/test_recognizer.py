"""Tests the public methods of `Recognizer`, and what each package may import."""

import ast
import subprocess
import sys

import numpy as np
import pytest
import torch

from portavox_models import InputError, Recognizer
from portavox_models.tasks import Score, Transcribe
from support import NEMO, ROOT, clips

CLIPS = clips()


@pytest.fixture(scope="module", params=["jasper", "fastconformer_rnnt"])
def recognizer(request):
    return Recognizer.load(NEMO / f"{request.param}.nemo", device="cpu", precision="fp32")


def test_more_clips_than_a_batch_come_back_in_order(recognizer):
    chosen = CLIPS[::-1] + CLIPS + CLIPS[::2]
    transcripts = recognizer.transcribe([clip["audio"] for clip in chosen])
    assert [transcript.text for transcript in transcripts] == [clip["text"] for clip in chosen]
    assert recognizer.transcribe([]) == []


def test_silence_and_tiny_clips_are_empty_and_leave_their_batch_mates_alone(recognizer):
    speech = CLIPS[0]["audio"]
    waveforms = [speech[:0], speech[8000:8080], np.zeros(16000), np.full(16000, 0.25), speech]
    assert [transcript.text for transcript in recognizer.transcribe(waveforms)] == [""] * 4 + [
        CLIPS[0]["text"]
    ]


def test_words_are_ordered_and_lie_within_the_clip(recognizer):
    for clip in CLIPS:
        (transcript,) = recognizer.transcribe([clip["audio"]])
        assert [word.word for word in transcript.words] == clip["text"].split()
        starts = [word.start for word in transcript.words]
        assert starts == sorted(starts)
        for word in transcript.words:
            assert 0 <= word.start <= word.end <= len(clip["audio"]) / 16000
            assert 0 < word.confidence <= 1


def test_scoring_and_transcribing_share_a_batch(recognizer):
    first, second = CLIPS[1], CLIPS[4]
    texts = (first["text"], second["text"])
    scored, transcribed = recognizer.runner.run([Score(first["audio"], texts), Transcribe(second["audio"])])
    assert transcribed.transcript.text == second["text"]
    alone = recognizer.score(first["audio"], texts)
    assert [one.loss for one in scored.candidates] == pytest.approx([one.loss for one in alone], abs=1e-2)


def test_tensors_and_doubles_are_waveforms_too(recognizer):
    audio = CLIPS[0]["audio"]
    transcripts = recognizer.transcribe([torch.from_numpy(audio), audio.astype(float), audio.tolist()])
    assert {transcript.text for transcript in transcripts} == {CLIPS[0]["text"]}


@pytest.mark.parametrize(
    ("waveforms", "keywords", "message"),
    [
        (CLIPS[0]["audio"], (), "list of mono waveforms"),
        ([np.zeros((100, 2))], (), r"shape \(100, 2\)"),
        ([np.zeros(100, np.int16)], (), "int16"),
        ([np.array([0, np.nan])], (), "not finite"),
        ([np.array([0, -1e19], np.float32)], (), r"reaches 1e\+19"),
        ([np.array([1e300])], (), r"reaches 1e\+300"),
        ([CLIPS[0]["audio"]], "bee", "list of strings"),
        ([CLIPS[0]["audio"]], ["bee", None], "holds None"),
    ],
)
def test_bad_input_is_named(recognizer, waveforms, keywords, message):
    with pytest.raises(InputError, match=message):
        recognizer.transcribe(waveforms, keywords)


def test_a_keyword_that_cannot_be_spelled_is_skipped_with_a_warning(recognizer):
    waveforms = [CLIPS[0]["audio"]]
    with pytest.warns(UserWarning, match="蜂"):
        assert recognizer.transcribe(waveforms, ["蜂"]) == recognizer.transcribe(waveforms)


MONO = CLIPS[0]["audio"]
STEREO = np.stack([MONO, MONO], 1)
RECORDINGS = {
    "mono": MONO,
    "mono tensor": torch.from_numpy(MONO),
    "column": MONO[:, None],
    "stereo": STEREO,
    "stereo tensor": torch.from_numpy(STEREO),
    "samples and rate": (MONO, 16000),
    "name": "talk.wav",
    "path": ROOT / "talk.wav",
    "paths": [ROOT / "talk.wav"],
    "bytes": b"RIFF",
}


@pytest.mark.parametrize("recording", RECORDINGS)
def test_a_bare_recording_is_sent_to_the_transcriber(recognizer, recording):
    with pytest.raises(InputError, match=r"portavox\.Transcriber"):
        recognizer.transcribe(RECORDINGS[recording])


@pytest.mark.parametrize("batch", [STEREO.T, torch.from_numpy(MONO)[None]], ids=["two clips", "one tensor"])
def test_a_batch_may_be_one_array(recognizer, batch):
    assert [each.text for each in recognizer.transcribe(batch)] == [CLIPS[0]["text"]] * len(batch)


def test_errors_and_results_import_without_torch():
    program = "import sys; from portavox_models import InputError, Word; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    ("root", "forbidden"),
    [
        ("models", {"portavox", "fastapi", "prometheus_client", "nemo", "transformers", "torchaudio"}),
        ("service", {"torch", "nemo", "transformers", "torchaudio"}),
    ],
)
def test_imports_point_one_way_and_only_the_accelerator_package_says_cuda(root, forbidden):
    for path in (ROOT / root).rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
        assert not forbidden & {module.split(".")[0] for module in modules}, path
        if "accelerator" not in path.parts:
            assert not any(
                "cuda" in (getattr(node, "value", 0), getattr(node, "attr", 0)) for node in nodes
            ), path
