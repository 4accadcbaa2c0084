"""The rules and thresholds of the repair stage."""

from dataclasses import dataclass

from portavox.pipeline.stage import StageConfig


@dataclass(frozen=True)
class RepairConfig(StageConfig):
    """Each confidence here is the mean over several words."""

    drop_hallucinations: bool = True
    # The rounds of retries, in order. Each takes what the rounds before it left without words.
    retry_passages: bool = True
    retry_utterances: bool = True
    retry_padded_utterances: bool = True

    max_retried_confidence: float = 0.9  # a retry seldom improves a passage that is more confident
    min_evidence_ratio: float = 1.05  # of a retry's words to those that they would replace
    min_gap_confidence: float = 0.4  # for a retry to fill speech that has no words
    min_replacing_confidence: float = 0.7  # for it to change or adjoin other words
    min_recovered_words: int = 3  # that it must add, to change words which are that confident themselves
    min_new_script_confidence: float = 0.8  # for it to bring in another script, such as Cyrillic
