"""Builds multichannel calls from clips, and measures what echo removal leaves of them."""

import numpy as np

from portavox.pipeline.echo.canceller import without_echo
from portavox.pipeline.echo.config import EchoConfig
from support import read_audio
from support.recordings import RATE

CLIPS = ["1272-128104-0000", "1462-170138-0001", "2035-147960-0000"]


def read_voices(shared):
    """Return three seconds of speech from each of three readers, at the same level."""
    clips = [read_audio(shared / f"speech/dev/{name}.mp3")[RATE // 2 :][: 3 * RATE] for name in CLIPS]
    return [0.05 * clip / clip.std() for clip in clips]


def placed(audio, start, down_db=0, seconds=10):
    track = np.zeros(seconds * RATE, np.float32)
    track[round(start * RATE) :][: len(audio)] = audio * 10 ** (-down_db / 20)
    return track


def recorded(*tracks):
    hiss = np.random.default_rng(0).normal(0, 2e-5, (len(tracks), len(tracks[0])))
    return (np.stack(tracks) + hiss).astype(np.float32)


def cleaned(audio):
    return np.concatenate(list(without_echo(np.array_split(audio, 7, axis=1), EchoConfig())), axis=1)


def level_db(audio, start, end):
    return 10 * np.log10(np.mean(audio[round(start * RATE) : round(end * RATE)] ** 2))


def is_only_hiss(audio, start, end):
    return level_db(audio, start, end) < -88


def is_kept(own, audio, start, end, min_snr_db=15):
    return level_db(own, start, end) - level_db(audio - own, start, end) > min_snr_db
