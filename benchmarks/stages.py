"""What each pipeline stage and each of its rules is worth, measured by turning it off."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from accuracy import joined_errors, read_rows
from common import commands
from languages import is_english

from portavox import Transcriber
from portavox.pipeline.stages import STAGES

# Each variant is a stage, and the field of its config that is set to False.
VARIANTS = [
    ("repair", "enabled"),
    ("repair", "drop_hallucinations"),
    ("repair", "retry_passages"),
    ("repair", "retry_utterances"),
    ("repair", "retry_padded_utterances"),
    ("language_bias", "enabled"),
    ("language_bias", "correct_sentences"),
    ("language_bias", "correct_words"),
    ("language_bias", "retry_sentences"),
    ("letters", "enabled"),
]


def ablate(
    manifests: list[Path],
    recording: Path,
    language: str,
    clips: int = 100,
    seed: int = 0,
    model: str = "parakeet",
    precision: str = "auto",
):
    """Print a table: word errors on each set's joined clips, and the words and English words of RECORDING.

    The clips are joined as by `accuracy.py joined`. RECORDING is in LANGUAGE throughout, which is not sent.
    """

    def measure(name):
        errors = [joined_errors(transcriber, read_rows(manifest), clips, seed) for manifest in manifests]
        words = [word.word for word in transcriber.transcribe(recording).words]
        english = sum(is_english(word, language) for word in words)
        print(
            name,
            *(f"{wrong} of {total}" for wrong, total in errors),
            len(words),
            english,
            sep=" | ",
            flush=True,
        )

    print("Turned off", *(manifest.stem for manifest in manifests), "Words", "English words", sep=" | ")
    with Transcriber(model, precision=precision) as transcriber:
        measure("nothing")
        for stage, field in VARIANTS:
            entry = STAGES[stage]
            with patch.dict(STAGES, {stage: entry._replace(config=replace(entry.config, **{field: False}))}):
                measure(f"{stage}.{field}")


if __name__ == "__main__":
    commands(ablate)
