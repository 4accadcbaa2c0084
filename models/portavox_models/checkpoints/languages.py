"""Infers a model's languages from its vocabulary or its published name. Checkpoints do not record them."""

import re
import string

from portavox_models.text.vocabulary import Vocabulary

# The languages of Parakeet v3.
_EUROPEAN = "bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk"
_EUROPEAN_LETTERS = set("ßåñõøăđėħķľłœőřλъыї")  # letters that are typical of those languages
_END_OF_CYRILLIC = "\u052f"  # Latin and Greek come before it, and other scripts after
_ENGLISH_WORDS = {" the", " and", " of", " that", " with", " you", " was"}
_ENGLISH_NAME = re.compile(
    r"wav2vec2-.*960h.*|parakeet-(ctc|rnnt|tdt|tdt_ctc)-(110m|0\.6b|1\.1b)(-v2)?|nemotron-.*-en-.*"
)
_STT_NAME = re.compile(r"stt_([a-z]{2})_.*")


def languages_of(vocabulary: Vocabulary, published_as: str) -> tuple[str, ...]:
    """Return ISO 639-1 codes, or none if they are unknown. `published_as` is a name on the Hub or NGC."""
    name = published_as.rpartition("/")[2]
    if stt := _STT_NAME.fullmatch(name):
        return ("uk" if stt[1] == "ua" else stt[1],)
    if name == "parakeet-tdt-0.6b-v3" or _is_european(vocabulary):
        return tuple(_EUROPEAN.split())
    return ("en",) if _ENGLISH_NAME.fullmatch(name) or _is_english(vocabulary) else ()


def _is_european(vocabulary: Vocabulary) -> bool:
    """Return whether this is the vocabulary of Parakeet v3."""
    letters = set(filter(str.isalpha, vocabulary.alphabet))
    return len(vocabulary) == 8192 and letters >= _EUROPEAN_LETTERS and max(letters) <= _END_OF_CYRILLIC


def _is_english(vocabulary: Vocabulary) -> bool:
    """Return whether this is LibriSpeech's alphabet, or ASCII subwords with the commonest English words."""
    if vocabulary.is_characters:
        return vocabulary.alphabet == set(string.ascii_lowercase + " '")
    return (
        "".join(filter(str.isalpha, vocabulary.alphabet)).isascii()
        and set(vocabulary.pieces) >= _ENGLISH_WORDS
    )
