import string
import unicodedata

import pytest

from portavox_models.errors import InputError
from portavox_models.text.normalising import normalize
from portavox_models.text.vocabulary import Vocabulary

PLAIN = Vocabulary(list(" '" + string.ascii_lowercase))
RICH = Vocabulary(list(" '\",.?-éÉñß0123456789" + string.ascii_letters))


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize(
    ("typed", "plain", "rich"),
    [
        ("Hello, there!", "hello there", "Hello, there"),
        ("  two\twords\r\n\u00a0here ", "two words here", "two words here"),
        ("It’s “fine”.", "it's fine", 'It\'s "fine".'),
        ("He said, ‘don’t go.’", "he said don't go", 'He said, "don\'t go."'),
        ("say 'yes' or 'no'", "say yes or no", 'say "yes" or "no"'),
        ("the boys' ball, 'twas lost", "the boys' ball 'twas lost", "the boys' ball, 'twas lost"),
        ("Café Señor naïve", "cafe senor naive", "Café Señor naive"),
        ("Straße, Œuvre, Łódź, İzmir", "strasse oeuvre lodz izmir", "Straße, Oeuvre, Lodz, Izmir"),
        ("Ángel of Diyarbakır", "angel of diyarbakir", "Angel of Diyarbakir"),
        ("well-known—and/or…so", "well known and or so", "well-known and or...so"),
        ("(really), yes", "really yes", "really, yes"),
        ("\ufeffsoft\u00adware ﬁne ｗide", "software fine wide", "software fine wide"),
        ("!", "", ""),
        ("", "", ""),
    ],
)
def test_text_becomes_what_the_model_can_spell(typed, plain, rich, form):
    for vocabulary, expected in [(PLAIN, plain), (RICH, rich)]:
        assert normalize(vocabulary, unicodedata.normalize(form, typed)) == expected
        assert normalize(vocabulary, expected) == expected


@pytest.mark.parametrize(
    ("tokens", "typed", "expected"),
    [
        (" ABC", "a Bç", "A BC"),
        (" ISΛΟΓΣ", "ıß λογος", "ISS ΛΟΓΟΣ"),
        (" dont", "don’t", "dont"),
        (" e\u0301", "É", "e\u0301"),
        ("你好", "你 好。", "你好"),
        (" даёе", "Да, ЁЕ!", "да ёе"),
    ],
)
def test_other_alphabets(tokens, typed, expected):
    assert normalize(Vocabulary(list(tokens)), typed) == expected


@pytest.mark.parametrize(
    ("typed", "named"),
    [
        ("room 101", "'1', '0'"),
        ("rock & roll, 5%", "'&', '5', '%'"),
        ("Да", "'Д', 'а'"),
        ("½ 🙂 ™", "'½', '🙂', '™'"),
        ("a\0b", r"'\x00'"),
        ("a\ud800", r"'\ud800'"),
    ],
)
def test_what_cannot_be_spelled_is_named(typed, named):
    with pytest.raises(InputError) as error:
        normalize(PLAIN, typed)
    assert f"cannot spell {named}." in str(error.value)


def test_a_long_error_message_is_cut_short():
    with pytest.raises(InputError, match="and 480 more characters"):
        normalize(PLAIN, "".join(map(chr, range(0x4E00, 0x4E00 + 500))))


def test_every_character_is_either_spelled_or_refused():
    for code in [*range(0x3000), *range(0xF900, 0x10000)]:
        try:
            spelled = normalize(PLAIN, f"a{chr(code)}b")
        except InputError:
            continue
        assert set(spelled) <= PLAIN.alphabet
