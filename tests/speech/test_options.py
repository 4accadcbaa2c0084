from types import SimpleNamespace

import pytest

from portavox.errors import RequestError
from portavox.pipeline.options import Options


def model(languages):
    return SimpleNamespace(languages=languages, compile_keywords=lambda *_: None)


@pytest.mark.parametrize(
    ("asked", "known", "sent", "reported"),
    [
        ([], ["en"], (), "en"),
        (["auto", ""], ["en"], (), "en"),
        (["EN_us"], ["en", "de"], ("en",), "en"),
        ([], ["en", "de"], (), "und"),
        (["en", "de"], ["en", "de"], ("de", "en"), "und"),
        (["ja", "de"], ["en", "de"], ("de",), "de"),
        ([], [], (), "und"),
        (["fr"], [], ("fr",), "fr"),
    ],
)
def test_the_language_is_known_where_only_one_is_left_possible(asked, known, sent, reported):
    options = Options.checked(model(known), asked)
    assert (options.languages, options.language) == (sent, reported)


def test_a_list_with_no_language_that_the_model_knows_is_refused():
    with pytest.raises(RequestError, match="'fr'; it knows en, de"):
        Options.checked(model(["en", "de"]), ["ja", "fr"])
