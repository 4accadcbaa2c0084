"""Keywords, on made-up frames where each close call is known, and on tiny checkpoints."""

import random
import string
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from portavox_models.decoding.ctc import CtcDecoder
from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.decoding.words import transcript_of
from portavox_models.kernels.linear import Linear
from portavox_models.keywords.compiler import KeywordCompiler
from portavox_models.keywords.spotting import apply_keywords
from portavox_models.keywords.trie import boost_for
from portavox_models.nn.heads import CtcHead
from portavox_models.tasks import Transcribe
from portavox_models.text.vocabulary import Vocabulary
from support import clips
from support.parity import load


def model_of(vocabulary):
    head = CtcHead(Linear(torch.eye(len(vocabulary) + 1)), len(vocabulary))
    encoder = SimpleNamespace(frame_seconds=0.04)
    model = SimpleNamespace(vocabulary=vocabulary, head=head, encoder=encoder, languages=("en", "fr"))
    model.compile = KeywordCompiler(model)
    return model


LETTERS = model_of(Vocabulary(list(f" {string.ascii_lowercase}'")))
PIECES = ["▁ca", "▁Ca", "▁C", "▁Car", "ar", "rol", "ral", "al", "ol", "▁sang", "<unk>", "▁"]
CASED = model_of(Vocabulary([*PIECES, *string.ascii_letters, *string.digits, *"'.,-?"], tokenize=list))


def transcribe(model, frames, *keywords, margin=2.0):
    """Decode frames that each list their tokens: the best first, and the rest `margin` nats behind."""
    blank = model.head.blank
    logits = torch.full((2 * len(frames), blank + 1), -30.0)
    logits[1::2, blank] = 0
    for time, tokens in enumerate(frames):
        for rank, token in enumerate(tokens):
            logits[2 * time, model.vocabulary.pieces.index(token)] = -margin if rank else 0
    compiled = model.compile(keywords, "", ["en"])
    lengths = torch.full([2], len(logits))
    boost = boost_for([None, compiled.trie])
    plain, boosted = CtcDecoder(model.head).decode(logits.expand(2, -1, -1), lengths, boost)
    found, spellings = apply_keywords(model, compiled, plain, boosted)
    transcript = transcript_of(model, found, 1000, spellings)
    assert [word.word for word in transcript.words] == transcript.text.split()
    assert "".join(token.text for token in transcript.tokens).strip() == transcript.text
    assert all(one.start <= other.start for one, other in pairwise(transcript.words))
    return transcript.text


CAROL = [*"so car", "oa", *"l sang"]


@pytest.mark.parametrize(
    ("frames", "keywords", "text"),
    [
        (CAROL, ["Caral"], "so Caral sang"),
        (CAROL[3:], ["caral"], "caral sang"),
        (["s", *CAROL[3:]], ["caral"], "scarol sang"),
        (CAROL, ["So Caral"], "So Caral sang"),
        (CAROL, ["so cold", "caral"], "so caral sang"),
        ([*CAROL[:8], *"'s song"], ["Caral"], "so Caral's song"),
        (CAROL, ["dog", "singer", "so cab", "so cart"], "so carol sang"),
        (CAROL, ["caravan"], "so carol sang"),
        (CAROL, ["caral danced"], "so carol sang"),
        ([*"for", "e ", *"lock"], ["lock"], "forelock"),
    ],
    ids=[
        "a close call",
        "at the start",
        "not inside a word",
        "a phrase",
        "within a failed phrase",
        "a possessive",
        "irrelevant",
        "abandoned",
        "an abandoned phrase",
        "half a word",
    ],
)
def test_a_keyword_wins_a_close_call_or_leaves_no_trace(frames, keywords, text):
    assert transcribe(LETTERS, frames, *keywords) == text


def test_a_keyword_does_not_overrule_clear_speech():
    assert transcribe(LETTERS, CAROL, "caral", margin=9) == "so carol sang"


def test_each_keyword_of_a_long_list_counts_for_less():
    crowd = [f"x{word}" for word in map("".join, np.random.default_rng(0).choice(list("qxzjk"), (999, 8)))]
    assert transcribe(LETTERS, CAROL, "caral", margin=5) == "so caral sang"
    assert transcribe(LETTERS, CAROL, "caral", *crowd, margin=5) == "so carol sang"


@pytest.mark.parametrize("keyword", ["caral", "Caral", "CARAL"])
@pytest.mark.parametrize(
    "frames", [[[" ca"], ["rol", "ral"]], [[" Car"], ["ol", "al"]], [[" C"], ["ar"], "oa", "l"]]
)
def test_any_case_and_any_split_is_written_as_given(frames, keyword):
    assert transcribe(CASED, [[" sang"], *frames, ",", [" sang"]], keyword) == f"sang {keyword}, sang"


@pytest.mark.parametrize(
    ("recognized", "keyword", "text"),
    [
        ("at AT and T, yes", "AT&T", "at AT&T, yes"),
        ("at a t and t", "AT&T", "at AT&T"),
        ("at AT⁇T", "AT&T", "at AT&T"),
        ("in C plus plus.", "C++", "in C++."),
        ("in C⁇ or C", "C++", "in C++ or C"),
        ("in C sharp or C", "C#", "in C# or C"),
        ("the net and dot net", ".NET", "the net and .NET"),
        ("node dot js, Node JS", "Node.js", "Node.js, Node.js"),
        ("GPT four or GPT4", "GPT-4", "GPT-4 or GPT-4"),
        ("a sequel or an sql query", "SQL=sequel", "a SQL or an SQL query"),
        ("in N now", "New York City = n", "in New York City now"),
        ("to Beijing", "北京=Beijing", "to 北京"),
        ("Open AI, power point", "openai|PowerPoint", "Openai, PowerPoint"),
        ("a part of the cat. Fish", "Apart|catfish|cat fish", "a part of the cat. Fish"),
        ("it will help us", "IT|Will|U.S.", "it will help us"),
        ("one second, first you and me", "#1|2|&", "one second, first you and me"),
        ("number one art and two", "#1|#art|2=two", "#1 art and 2"),
        ("Anon. Harshly, Anon", "anon|harshly", "Anon. Harshly, anon"),
        ("a comfyui-based tool", "ComfyUI", "a ComfyUI-based tool"),
        ("at acme inc. today", "Acme Inc.", "at Acme Inc. today"),
        ("polish or Polish", "Polish|polish", "polish or Polish"),
        ("in new york times square", "New York|New York Times", "in New York Times square"),
        ("say anon", " Anon\u200b\n", "say Anon"),
    ],
)
def test_what_is_written_for_what_was_recognised(recognized, keyword, text):
    assert transcribe(CASED, recognized, *keyword.split("|")) == text


def with_keywords(text, keywords, loss=0.0, boosted=None):
    """Apply keywords to the hypotheses `text` and `boosted`, each with `loss` nats on every word."""

    def hypothesis(text):
        tokens = [
            (CASED.vocabulary.pieces.index(letter), 40 * position + at, -loss / (len(word) + 1))
            for position, word in enumerate(text.split())
            for at, letter in enumerate(f" {word}")
        ]
        ids, starts, logprobs = map(list, zip(*tokens, strict=True))
        return Hypothesis(ids, starts, [start + 1 for start in starts], logprobs)

    compiled = CASED.compile(keywords.split("|"), "", ["en"])
    return "".join(apply_keywords(CASED, compiled, hypothesis(text), hypothesis(boosted or text))[1]).strip()


@pytest.mark.parametrize(
    ("context", "recognized", "keyword", "expected"),
    [
        ("we have two", "Fitbits", "Fitbit", "Fitbits"),
        ("we have two", "fitbets", "Fitbit", "Fitbits"),
        ("we have two", "gpus", "GPU", "GPUs"),
        ("we have two", "Zeroxes", "Xerox", "Xeroxes"),
        ("we have one", "Fitbit", "Fitbits", "Fitbit"),
        ("we have the", "Fitbet's", "Fitbit", "Fitbit's"),
        ("we have the", "ontologies", "ontology", "ontologies"),
        ("we have the", "antologies", "ontology", "ontologies"),
        ("we have been", "Skiping", "Skype", "Skyping"),
        ("we have it", "photoshopped", "Photoshop", "photoshopped"),
        ("we have the", "Dockerfile", "Docker", "Dockerfile"),
        ("we have what he", "does", "Doe", "does"),
        ("pracuje dzisiaj na", "chromebookach", "Chromebook", "Chromebookach"),
        ("nie widzialem pana", "Kovalskiego", "Kowalski", "Kowalskiego"),
        ("nie kupilem nowej", "Tezli", "Tesla", "Tesli"),
        ("bydlim uz dlouho v", "Praze", "Praha", "Praze"),
        ("asun nykyaan", "Helsingissa", "Helsinki", "Helsingissa"),
        ("elle prend beaucoup", "d'Ozempic", "Ozempic", "d'Ozempic"),
        ("sie nimmt jetzt", "Ozempik", "Ozempic", "Ozempic"),
    ],
)
def test_a_keyword_keeps_the_ending_that_was_spoken(context, recognized, keyword, expected):
    text = with_keywords(f"{context} {recognized}", keyword, 0.5, boosted=f"{context} {keyword}")
    assert text == f"{context} {expected}"


@pytest.mark.parametrize(
    ("recognized", "keywords", "expected"),
    [
        ("Ask Kowalsky", "Kowalski", "Ask Kowalski"),
        ("So funny remarked Betsea thoughtfully", "Betsy", "So funny remarked Betsy thoughtfully"),
        ("Kubernetis", "Kubernetes", "Kubernetes"),
        ("Lisinoprill Metforman", "Lisinopril|Metformin", "Lisinopril Metformin"),
    ],
)
def test_english_with_few_common_words_does_not_get_foreign_endings(recognized, keywords, expected):
    assert with_keywords(recognized, keywords, 0.5, boosted=expected) == expected


@pytest.mark.parametrize(
    ("recognized", "keyword", "expected"),
    [
        ("E B D A", "EBITDA", "EBITDA"),
        ("E E B D A", "EBITDA", "EBITDA"),
        ("E.B.I.T.D.A", "EBITDA", "EBITDA"),
        ("Team UR", "TeamViewer", "TeamViewer"),
        ("Team Ewer's", "TeamViewer", "TeamViewer's"),
        ("Crome Books", "Chromebook", "Chromebooks"),
        ("Hilston uh", "Helstone", "Helstone uh"),
        ("Cooper Netties", "Kubernetes", "Kubernetes"),
    ],
)
def test_a_keyword_takes_a_near_miss_that_the_boosted_decoding_did_not_find(recognized, keyword, expected):
    assert with_keywords(f"it is about the {recognized} that we had", keyword, 0.9) == (
        f"it is about the {expected} that we had"
    )


@pytest.mark.parametrize(
    ("words", "keyword", "loss"),
    [
        ("a fool", "afoul", 2),
        ("team you are", "TeamViewer", 2),
        ("lift", "Lyft", 2),
        ("flicker", "Flickr", 0),
        ("Hilston", "Helstone", 0),
        ("Team. UR", "TeamViewer", 2),
        ("E B D A", "NVIDIA", 2),
        ("EBIT", "EBITDA", 2),
        ("N R R", "ARR", 2),
        ("GPT five", "GPT-4", 2),
        ("Garr", "GAAP", 2),
        ("Hebrews", "Hebrew's", 2),
    ],
)
def test_common_confident_and_distant_words_are_no_near_miss(words, keyword, loss):
    text = f"it is about the {words} that we had"
    assert with_keywords(text, keyword, loss) == text


def test_the_words_of_a_language_that_was_not_sent_do_not_count_as_rare():
    text = "wir wollen morgen zusammen kochen"
    assert with_keywords(text, "Cochin", 0.5) == text


def test_only_the_keyword_is_taken_from_the_boosted_hypothesis():
    def said(*words):
        timed = [
            (letter, 20 * position + at)
            for position, word in enumerate(words)
            for at, letter in enumerate(word)
        ]
        ids, starts = [CASED.vocabulary.pieces.index(letter) for letter, _ in timed], [at for _, at in timed]
        return Hypothesis(ids, starts, [start + 1 for start in starts], [-0.2] * len(ids))

    plain, boosted = said(" the", " confi", " folder."), said(" The", " ComfYUI.")
    _, spellings = apply_keywords(CASED, CASED.compile(["ComfyUI"], "", ["en"]), plain, boosted)
    assert "".join(spellings) == " the ComfyUI folder."


def test_text_words_and_tokens_agree_whatever_is_recognised():
    draw = random.Random(0)
    rewritten = 0
    pieces = [" ca", " C", " Car", "ar", "rol", "al", " ", "⁇", *"cs'.,-"]
    keywords = ["Caral", "C++", ".ca", "Car.", "A B C=ca", "X=car ca", "CA-CA", "c's", "(Cs)"]
    for _ in range(60):
        frames = [draw.sample(pieces, 2) for _ in range(draw.randrange(1, 12))]
        if transcribe(CASED, frames, *keywords) != transcribe(CASED, frames, "zzz"):
            rewritten += 1
    assert rewritten > 10


def test_what_has_no_spoken_form_is_skipped():
    compiled = LETTERS.compile(["AT&T", "蜂", "", "C++", "R2-D2", "🐝", "?!", "蜂=bee", "="], "蜂蜜", ["en"])
    assert (compiled.count, compiled.skipped) == (4, ("蜂", "🐝", "?!", "="))


def test_a_trie_grows_only_with_the_letters_and_is_built_once():
    draw = random.Random(0)
    phrases = ["".join(draw.choices(string.ascii_lowercase + "    ", k=100)) for _ in range(100)]
    compiled = CASED.compile(phrases)
    assert sum(table.nbytes for table in compiled.trie) < 40 * sum(map(len, phrases))
    assert CASED.compile(list(phrases)) is compiled


def test_the_readings_of_a_list_are_bounded_and_short_keywords_keep_theirs(monkeypatch):
    monkeypatch.setattr("portavox_models.keywords.compiler.MAX_READING_CHARACTERS", 5_000)
    numbers = random.Random(1)
    long = [" ".join(str(numbers.randrange(10**15)) for _ in range(6)) for _ in range(50)]
    compiled = LETTERS.compile([*long, "GPT-4"], "", ["en", "fr"])
    assert sum(map(len, compiled.forms)) < 2 * 5_000 + sum(map(len, long))
    assert {"gptfour", "gptquatre"} <= compiled.forms.keys()
    assert 40 < len(compiled.skipped) < 50  # this model has no digits
    assert not LETTERS.compile(long[:1], "", ["en"]).skipped


@pytest.mark.parametrize("family", ["jasper", "conformer_rnnt"])
def test_a_tasks_keywords_do_not_depend_on_its_batch(family):
    recognizer = load(family, precision="fp32")
    draw = np.random.default_rng(0)
    tasks = [Transcribe(np.zeros(8000, np.float32), recognizer.compile_keywords(["bee"]))]
    for number, clip in enumerate(clips()[:4]):
        noisy = clip["audio"] + draw.normal(0, 0.015, len(clip["audio"])).astype(np.float32)
        keywords = recognizer.runner.compile_keywords(clip["text"].split()) if number != 1 else None
        tasks.append(Transcribe(noisy, keywords))
    together = [result.transcript.text for result in recognizer.runner.run(tasks)]
    assert together == [recognizer.runner.run([task])[0].transcript.text for task in tasks]
    unboosted = [
        result.transcript.text
        for result in recognizer.runner.run([Transcribe(task.waveform) for task in tasks])
    ]
    assert together != unboosted
    assert together[2] == unboosted[2]
