"""Each language's scripts, as the language stages read them."""

import asyncio
from types import SimpleNamespace

import pytest

from portavox.pipeline.language.identifier import language_probabilities, likeliest
from portavox.pipeline.scripts import scripts_of, scripts_of_languages
from portavox_models.results import Word

SENTENCES = {
    "ar": "صباح الخير",
    "bg": "Добро утро",
    "bn": "শুভ সকাল",
    "el": "Καλημέρα",
    "he": "בוקר טוב",
    "hi": "सुप्रभात",
    "ja": "時々コーヒーを飲みます",
    "ko": "좋은 아침",
    "mt": "Bonġu",
    "th": "สวัสดี",
    "zh": "早上好",
}


@pytest.mark.parametrize(("language", "sentence"), SENTENCES.items())
def test_a_language_has_the_scripts_of_its_letters(language, sentence):
    assert scripts_of(sentence) <= scripts_of_languages(language)
    assert ("LATIN" in scripts_of_languages(language)) == (language == "mt")


def test_an_unknown_language_counts_as_latin():
    assert scripts_of_languages("qqq", "ru") == {"LATIN", "CYRILLIC"}


def test_a_model_may_have_a_language_that_the_identifier_lacks():
    model = SimpleNamespace(languages=("de", "en", "qq"))
    words = [Word(word, 0, 1, 1, ()) for word in ("Guten", "Morgen", "zusammen")]
    assert likeliest(asyncio.run(language_probabilities(model, words))) == "de"
