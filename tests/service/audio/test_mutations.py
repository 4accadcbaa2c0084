"""Tests that a corrupted file gives audio or an `AudioError`, and never another error, a crash or a hang."""

import faulthandler
import io
import os
import random

import numpy as np
import pytest

import support
from portavox.audio import AudioError, AudioLimits, Recording
from support.recordings import ENCODINGS, similarity

ROUNDS = int(os.environ.get("PORTAVOX_TEST_MUTATIONS", "40"))
MIN_SURVIVING_SHARE = 0.1  # this share of the mutated files must still give half of their audio
EDGES = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\xff\xff\xff\x7f", b"\1\0\0\0", b"\0\0\0\1"]


def mutate(original, rng):
    """Return a copy with random truncations, deletions, insertions or overwritten bytes."""
    data = bytearray(original)
    for _ in range(rng.choice([1, 1, 2, 8])):
        # Headers and indexes, at either end, are where a byte matters most.
        near = min(len(data), rng.choice([64, 700, len(data)]))
        at = rng.randrange(near + 1)
        at = len(data) - at if rng.random() < 0.25 else at
        match rng.randrange(8):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + rng.randrange(200)]
            case 2:
                data[at:at] = data[rng.randrange(near + 1) :][:500]
            case 3 | 4:
                data[at : at + 4] = rng.choice(EDGES)
            case _:
                data[at : at + 1] = rng.randbytes(1)
    return bytes(data)


@pytest.fixture
def watchdog():
    """End the whole run with a traceback if the test hangs, because a hang in a C library ignores signals."""
    faulthandler.dump_traceback_later(300 + ROUNDS, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ENCODINGS)
def test_mutated_files_decode_or_are_refused(name, watchdog):
    audio = support.clips()[0]["audio"][2_000:10_000]
    if name.startswith("ogg"):  # damage loses a whole page, so there must be several
        audio = np.tile(audio, 6)
    original = ENCODINGS[name](audio)
    whole = Recording(io.BytesIO(original)).read()
    assert similarity(audio, whole) > 0.8
    survivors = 0
    for seed in range(ROUNDS):
        file = io.BytesIO(mutate(original, random.Random(f"{name} {seed}")))
        try:
            waveform = Recording(file, AudioLimits(max_seconds=60)).read()
        except AudioError:
            continue
        assert np.isfinite(waveform).all(), seed
        assert len(waveform) <= 60 * 16_000 + 1, seed
        survivors += len(waveform) >= len(whole) // 2
    assert survivors >= int(MIN_SURVIVING_SHARE * ROUNDS)
