import io
import json
import random

import pytest
import sentencepiece

from portavox_models import InputError
from portavox_models.checkpoints import find
from portavox_models.text.vocabulary import Vocabulary
from support import NEMO, clips
from support.archives import TRANSFORMERS, edited_folder


@pytest.mark.parametrize(
    "name", ["jasper.nemo", "conformer_rnnt.nemo", "fastconformer_tdt.nemo", "fastconformer_tdt_hf"]
)
def test_text_is_encoded_as_nemo_encodes_it(name):
    vocabulary = find(NEMO / name).build().vocabulary
    record = NEMO / (name.removesuffix(".nemo").removesuffix("_hf") + ".json")
    for clip in json.loads(record.read_text())["clips"]:
        text, ids = clip["loss"]["true"]["text"], clip["loss"]["true"]["token_ids"]
        assert (vocabulary.encode(text), vocabulary.decode(ids)) == (ids, text)


def test_both_layouts_have_the_same_pieces_and_hide_control_tokens():
    ours, theirs = (find(NEMO / f"fastconformer_tdt{end}").build().vocabulary for end in (".nemo", "_hf"))
    assert (ours.pieces, ours.alphabet) == (theirs.pieces, theirs.alphabet)
    assert ours.pieces[1:5] == ("",) * 4
    assert ours.decode([4, *ours.encode("Hello"), 3]) == "Hello"
    assert " " in ours.alphabet and not set("<|>⁇") & ours.alphabet


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_decoding_is_sentencepieces(byte_fallback):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(clip["text"].replace("'", "") for clip in clips()),
        model_writer=model,
        vocab_size=320,
        hard_vocab_limit=False,
        byte_fallback=byte_fallback,
        minloglevel=2,
    )
    tokenizer, rng = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()), random.Random(0)
    tokens = tokenizer.id_to_piece(list(range(len(tokenizer))))
    vocabulary = Vocabulary(tokens, tokenizer.encode, tight_punctuation=False)
    plain = [id for id in range(len(tokens)) if not tokenizer.is_byte(id)]
    for ids in [tokenizer.encode("a bee 蜂 für"), *(rng.choices(plain, k=12) for _ in range(200))]:
        assert vocabulary.decode(ids) == tokenizer.decode(ids).replace(" ⁇ ", "⁇").strip()


def test_one_space_goes_before_punctuation_that_the_vocabulary_has():
    vocabulary = Vocabulary(["▁a", "▁", "?", "▁¿", "]"], tokenize=list)
    assert vocabulary.decode([0, 1, 2, 3, 0, 1, 4]) == "a? ¿ a]"


def test_characters_outside_the_alphabet_are_named():
    with pytest.raises(InputError, match="'7', 'é'"):
        Vocabulary(list(" abc")).encode("a é 7")


def test_capitals_alone_are_presented_in_lower_case(tmp_path):
    folder = edited_folder(TRANSFORMERS / "wav2vec2_bin", tmp_path / "model")
    (folder / "vocab.json").write_text((folder / "vocab.json").read_text().upper().replace("\\U", "\\u"))
    model = find(folder).build()
    assert model.vocabulary.is_characters
    assert model.vocabulary.decode([0, 27, 26, 28, 31]) == "a é"
    assert model.vocabulary.pieces[model.head.blank] == ""


def test_wav2vec2s_repeated_spaces_are_written_once():
    vocabulary = find(TRANSFORMERS / "wav2vec2_bin").build().vocabulary
    assert vocabulary.decode(vocabulary.encode(" a  bee   flew ")) == "a bee flew"


def test_letters_that_are_added_tokens_leave_the_spaces_where_they_are(tmp_path):
    """As the digits are in the published Parakeet TDT 0.6B v3."""
    source = NEMO / "fastconformer_tdt_hf"
    definition = json.loads((source / "tokenizer.json").read_text())
    added = definition["added_tokens"]
    letter = added[0] | {"id": definition["model"]["vocab"]["x"], "content": "x", "special": False}
    folder = edited_folder(source, tmp_path / "model", "tokenizer.json", {"added_tokens": [*added, letter]})
    text, vocabulary = "a x, xx box", find(folder).build().vocabulary
    assert vocabulary.encode(text) == find(NEMO / "fastconformer_tdt.nemo").build().vocabulary.encode(text)
    assert vocabulary.decode(vocabulary.encode(text)) == text
