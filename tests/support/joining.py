"""Joins clips into one recording, with the kinds of pause that real recordings have."""

import numpy as np

RATE = 16_000


def hiss(seconds, dbfs, rng):
    return rng.normal(0, 10 ** (dbfs / 20), round(seconds * RATE)).astype(np.float32)


def music(seconds, dbfs, rng):
    """Synthesise music: plucked chords with overtones, and a drum."""
    time = np.arange(round(rng.uniform(0.25, 0.6) * RATE)) / RATE
    beats = []
    for _ in range(int(seconds / time[-1]) + 1):
        notes = 110 * 2 ** ((rng.integers(24) + np.array([-12, 0, rng.integers(3, 5), 7])) / 12)
        chord = sum(np.sin(2 * np.pi * k * np.outer(notes, time)).sum(axis=0) / k**1.5 for k in range(1, 7))
        beats.append(chord * np.exp(-3 * time) + rng.normal(0, 1, len(time)) * np.exp(-40 * time))
    sound = np.concatenate(beats)[: round(seconds * RATE)]
    return (sound * 10 ** (dbfs / 20) / sound.std()).astype(np.float32)


def pause(rng):
    """Return 0.2 to 8 s of silence, of hiss at -60 to -40 dBFS, or of music at -35 to -20 dBFS."""
    seconds, kind = rng.uniform(0.2, 8), rng.integers(3)
    if kind == 2:
        return music(seconds, rng.uniform(-35, -20), rng)
    return kind * hiss(seconds, rng.uniform(-60, -40), rng)


def join(clips, rng):
    """Return the recording, and a start time for each clip: the middle of the pause before it."""
    parts, starts = [], []
    for clip in clips:
        gap = pause(rng) if parts else np.zeros(0, np.float32)
        starts.append((sum(map(len, parts)) + len(gap) / 2) / RATE)
        parts += [gap, clip]
    return np.concatenate(parts, dtype=np.float32), starts
