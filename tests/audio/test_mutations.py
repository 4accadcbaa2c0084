"""Broken files give audio or an `AudioError`: never another exception, a crash or a hang."""

import faulthandler
import io
import os
import random

import numpy as np
import pytest

import support
from portavox.audio import AudioError, AudioLimits, Recording
from support.recordings import ENCODINGS, likeness

ROUNDS = int(os.environ.get("PORTAVOX_TEST_MUTATIONS", "40"))
MIN_SURVIVING_SHARE = 0.1  # of the mutated files, which must still give half of their audio
EDGES = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\xff\xff\xff\x7f", b"\1\0\0\0", b"\0\0\0\1"]


def mutate(original, chance):
    data = bytearray(original)
    for _ in range(chance.choice([1, 1, 2, 8])):
        # Headers and indexes, at either end, are where a byte matters most.
        near = min(len(data), chance.choice([64, 700, len(data)]))
        at = chance.randrange(near + 1)
        at = len(data) - at if chance.random() < 0.25 else at
        match chance.randrange(8):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + chance.randrange(200)]
            case 2:
                data[at:at] = data[chance.randrange(near + 1) :][:500]
            case 3 | 4:
                data[at : at + 4] = chance.choice(EDGES)
            case _:
                data[at : at + 1] = chance.randbytes(1)
    return bytes(data)


@pytest.fixture
def watchdog():
    """A hang inside a C library ignores signals, so end the whole run, with a traceback."""
    faulthandler.dump_traceback_later(300 + ROUNDS, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ENCODINGS)
def test_mutated_files_decode_or_are_refused(name, watchdog):
    audio = support.clips()[0]["audio"][2_000:10_000]
    if name.startswith("ogg"):  # damage costs a whole page, so there must be several
        audio = np.tile(audio, 6)
    original = ENCODINGS[name](audio)
    whole = Recording(io.BytesIO(original)).read()
    assert likeness(audio, whole) > 0.8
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
