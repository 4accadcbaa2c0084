import pytest
import wordfreq

from portavox_models.text.frequencies import frequency_bands, unusual_words, word_frequencies


def test_frequencies_are_wordfreqs():
    assert word_frequencies("de") == wordfreq.get_frequency_dict("de", "small")


def test_croatian_is_read_as_serbo_croatian_and_maltese_is_not_listed():
    assert frequency_bands("hr") == wordfreq.get_frequency_list("sh", "small")
    assert frequency_bands("mt") is None
    assert word_frequencies("mt") == {}


@pytest.mark.parametrize(
    ("prompt", "words"),
    [
        ("Hello, and welcome to my well-known lecture. It's 2024.", []),
        ("Dedalus met Sean at AT&T's lab, for kubectl.", ["Dedalus", "Sean", "AT&T", "kubectl"]),
        ("We use C++, .NET, Node.js and GPT-4 (ComfyUI).", ["C++", ".NET", "Node.js", "GPT-4", "ComfyUI"]),
        ("Balloons. Zyntrix, Betsy", ["balloons", "Zyntrix", "Betsy"]),
        ("THE MORNING TRAIN LEAVES THE VILLAGE FOR ZYNTRIX", ["zyntrix"]),
        ("CUDA, RCCL, IT", ["CUDA", "RCCL"]),
        ("Bonjour, nous parlons de l'eau avec Zyntrix.", ["Zyntrix"]),
    ],
)
def test_the_unusual_words_of_a_prompt(prompt, words):
    assert unusual_words(prompt, ["en"], ["en", "fr"]) == words
