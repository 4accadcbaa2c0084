"""Checkpoints do not record their languages, so those of published models are known by name."""

import re

_EUROPEAN = "bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk"
_ENGLISH = re.compile(r"starter|wav2vec2-.*960h.*|parakeet-(ctc|rnnt|tdt|tdt_ctc)-(110m|0\.6b|1\.1b)(-v2)?")
_STT = re.compile(r"stt_([a-z]{2})_.*")


def languages_of(name: str) -> tuple[str, ...]:
    """ISO 639-1 codes, or none where the name does not tell."""
    name = name.rpartition("/")[2]
    if name == "parakeet-tdt-0.6b-v3":
        return tuple(_EUROPEAN.split())
    if stt := _STT.fullmatch(name):
        return ("uk" if stt[1] == "ua" else stt[1],)
    return ("en",) if _ENGLISH.fullmatch(name) else ()
