import pytest

from portavox.errors import RequestError
from portavox.speech.options import choose_language


@pytest.mark.parametrize(
    ("asked", "known", "reported"),
    [
        ([], ["en"], "en"),
        (["auto", ""], ["en"], "en"),
        (["EN_us"], ["en", "de"], "en"),
        ([], ["en", "de"], "und"),
        (["en", "de"], ["en", "de"], "und"),
        ([], [], "und"),
        (["fr"], [], "fr"),
    ],
)
def test_the_language_is_the_only_one_left_possible(asked, known, reported):
    assert choose_language(asked, known) == reported


def test_a_language_that_the_model_does_not_know_is_refused():
    with pytest.raises(RequestError, match="'fr'; it knows en, de"):
        choose_language(["en", "fr"], ["en", "de"])
