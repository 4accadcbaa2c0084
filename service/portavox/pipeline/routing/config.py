"""The thresholds of the routing stage."""

from dataclasses import dataclass

from portavox.pipeline.stage import StageConfig


@dataclass(frozen=True)
class RoutingConfig(StageConfig):
    """Each confidence here is the mean over several words."""

    # When the fallback is asked, which costs as much as minutes of the default model. Text is suspect below
    # a confidence that rises from the first of these to the second with its share of unknown words.
    with_known_words: float = 0.55
    with_unknown_words: float = 0.95
    with_several_words: float = 0.65  # whatever its words are, from `min_kept_words` on
    with_expected_language: float = 0.9  # whatever its words are, if a language that the model lacks is sent
    min_kept_words: int = 4  # a shorter sentence may be confident by chance, and goes with its neighbours
    min_stretch_seconds: float = 1.5  # beside speech that stays, less than this is a filler or a name
    # Parakeet confidently writes Catalan as Spanish, but for a few words that it makes up. So one such word
    # is suspect in the languages close to Catalan, Galician, Afrikaans, Norwegian, Belarusian or Macedonian.
    languages_with_neighbours: frozenset[str] = frozenset({"bg", "da", "es", "nl", "pt", "ru", "sv", "uk"})

    # When its answer is taken.
    max_own_probability: float = 0.3  # of all the default model's languages together
    max_confidence_loss: float = 0.25  # it can be sure of a wrong language, but then not of its words
