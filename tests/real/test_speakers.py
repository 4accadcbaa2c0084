"""A guest who says little, with the published model."""

from portavox import Transcriber
from support.speaker_model import speaker_model


def test_the_main_voice_stays_whole_when_a_guest_says_little(parakeet_id, shared):
    with Transcriber(parakeet_id, speaker_model=str(speaker_model())) as transcriber:
        for count in (2, 3):
            words = transcriber.transcribe(shared / "faults/guest-two-words.mp3", speakers=count).words
            for word in words:
                middle = (word.start + word.end) / 2
                is_main = middle < 5.9 or 7.9 < middle < 12.7 or middle > 14
                assert (word.speaker == "A") == is_main, (count, word.word)
