"""A fake model for live sessions, which knows what part of the session each clip is."""

import numpy as np

from portavox_models.results import Word
from support.fake_model import FakeModel


def stamped(audio, position=0):
    """Write each sample's time in the session, in hundredths of a second, into its lowest 12 bits."""
    times = (position + np.arange(len(audio), dtype=np.int32)) // 160
    return (audio.view(np.int32) & ~0xFFF | times).view(np.float32)


class ScriptedModel(FakeModel):
    """Recognises those words of `script` that lie wholly inside a clip of `stamped` audio."""

    def __init__(self, script):
        super().__init__(script)
        self.starts = []  # the time in the session at which each clip starts

    def words_in(self, times):
        """Return the words of a clip, given the time in the session of each 10 ms of it."""
        seconds_into_clip = {}
        for index, time in enumerate(times):
            seconds_into_clip.setdefault(time, index * 0.01)
        words = []
        for word in self.script:
            start = seconds_into_clip.get(round(100 * word.start))
            if start is not None and round(100 * word.end) in seconds_into_clip:
                words.append(Word(word.word, start, start + word.end - word.start, word.confidence))
        return words

    def transcribe(self, task):
        times = (task.waveform.view(np.int32)[::160] & 0xFFF).tolist()
        self.starts.append(times[0] / 100)
        return self.words_in(times)
