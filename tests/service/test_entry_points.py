"""The same audio gives the same result through Python, the command, an upload and the socket."""

import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from portavox import Transcriber
from portavox_models.starter import sample
from support import clips
from support.joining import RATE, music
from support.live import session, silence
from support.server import PATIENCE, TINY, environment, serve

CLIPS = [clip["audio"] for clip in clips()]
SHORT = {
    "clip": CLIPS[0],
    "unknown speech": sample.waveform(),
    "music": music(2, -25, np.random.default_rng(0)),
}
LONG = {"long": np.concatenate([part for clip in CLIPS * 2 for part in (clip, silence(3))])}


def tokens(logprobs):
    return [
        (entry["token"], bytes(entry["bytes"]), pytest.approx(entry["logprob"], abs=1e-3))
        for entry in logprobs
    ]


def test_every_entry_point_gives_the_same_words_times_and_logprobs(tmp_path):
    paths = {name: tmp_path / f"{name}.wav" for name in SHORT | LONG}
    for name, audio in (SHORT | LONG).items():
        soundfile.write(paths[name], audio, RATE, "PCM_16")
    with Transcriber(TINY, device="cpu", precision="fp32") as transcriber:
        results = dict(zip(paths, transcriber.transcribe_many(paths.values()), strict=True))
    assert results["long"].duration > 45 and len(results["long"].segments) >= 12
    assert results["clip"].words and not results["music"].words

    command = [sys.executable, "-m", "portavox", "transcribe", "--format", "json", *paths.values()]
    variables = environment(PORTAVOX_MODEL=TINY, PORTAVOX_DEVICE="cpu", PORTAVOX_PRECISION="fp32")
    lines = subprocess.check_output(command, env=variables, timeout=PATIENCE).splitlines()
    fields = {"response_format": "verbose_json", "timestamp_granularities[]": ["word", "segment"]}
    with serve() as server:
        for (name, result), line in zip(results.items(), lines, strict=True):
            upload = server.transcribe(paths[name], **fields, **{"include[]": "logprobs"}).json()
            words = [(word.word, round(word.start, 3), round(word.end, 3)) for word in result.words]
            means = [np.mean([token.logprob for token in segment.tokens]) for segment in result.segments]
            for reply in (upload, json.loads(line)):
                assert reply["text"] == result.text
                assert [(word["word"], word["start"], word["end"]) for word in reply["words"]] == words
                assert [part["avg_logprob"] for part in reply["segments"]] == pytest.approx(means, abs=1e-3)
                assert [w["message"] for w in reply.get("warnings", ())] == [
                    w.message for w in result.warnings
                ]
            heard = [(t.text, t.text.encode(), t.logprob) for word in result.words for t in word.tokens]
            assert tokens(upload["logprobs"]) == heard
            if name in SHORT:  # a long turn is heard in other stretches than a file
                final = spoken(server, paths[name])
                assert (final["transcript"], tokens(final["logprobs"])) == (result.text, heard)
                assert final.get("warnings") == upload.get("warnings")


def spoken(server, path):
    """As one turn. Its first partial cannot settle a word, so the final text is one hearing of it all."""
    with session(server) as client:
        client.send("session.update", session={"include": ["item.input_audio_transcription.logprobs"]})
        return client.say(soundfile.read(path, dtype="int16")[0].tobytes(), size=1 << 22)
