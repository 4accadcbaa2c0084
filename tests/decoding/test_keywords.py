"""Keywords, on made-up frames where each close call is known."""

from types import SimpleNamespace

import pytest
import torch

from portavox_models.decoding.ctc import CtcSearch
from portavox_models.decoding.keywords import boost_for
from portavox_models.heads import CtcHead
from portavox_models.kernels.linear import Linear
from portavox_models.vocabulary import Vocabulary

LETTERS = Vocabulary(list(" abcdefghijklmnopqrstuvwxyz'"))
PIECES = ["▁ca", "rol", "ral", "▁sang", "s"]
SUBWORDS = Vocabulary(PIECES, lambda text: {"caral": [0, 2]}[text])
SUBWORDS.alphabet = frozenset("caral")


def hear(vocabulary, frames, *keywords, margin=2.0):
    """Each frame lists its tokens, the best first and the rest `margin` nats behind."""
    blank = len(vocabulary)
    logits = torch.full((2 * len(frames), blank + 1), -30.0)
    logits[1::2, blank] = 0
    for time, tokens in enumerate(frames):
        for rank, token in enumerate(tokens):
            logits[2 * time, vocabulary.pieces.index(token)] = -margin * bool(rank)
    head = CtcHead(Linear(torch.eye(blank + 1)), blank)
    boost = boost_for(SimpleNamespace(vocabulary=vocabulary, head=head), keywords)
    paths = CtcSearch(head)(
        logits.expand(len(keywords), -1, -1), torch.full([len(keywords)], len(logits)), len(logits), boost
    )()
    return [vocabulary.decode(path.ids) for path in paths]


CAROL = [*"so car", "oa", *"l sang"]


def test_a_keyword_wins_a_close_call_for_its_own_clip_only():
    texts = hear(LETTERS, CAROL, [], ["caral"], ["dog", "singer"])
    assert texts == ["so carol sang", "so caral sang", "so carol sang"]


def test_a_keyword_does_not_overrule_clear_speech():
    assert hear(LETTERS, CAROL, ["caral"], margin=15) == ["so carol sang"]


@pytest.mark.parametrize(
    ("frames", "keywords", "text"),
    [
        (CAROL[3:], ["caral"], "caral sang"),
        (["s", *CAROL[3:]], ["caral"], "scarol sang"),
        (CAROL, ["so caral"], "so caral sang"),
        (CAROL, ["so cab", "so cart"], "so carol sang"),
        (CAROL, ["so cold", "caral"], "so caral sang"),
    ],
    ids=["at the start", "not inside a word", "a phrase", "near misses", "within a failed phrase"],
)
def test_where_a_keyword_may_begin(frames, keywords, text):
    assert hear(LETTERS, frames, keywords) == [text]


def test_subwords():
    frames = [[" ca"], ["rol", "ral"], [" sang"]]
    assert hear(SUBWORDS, frames, [], ["caral"]) == ["carol sang", "caral sang"]


def test_no_keywords_build_no_table():
    assert boost_for(None, [[], [""]]) is None
