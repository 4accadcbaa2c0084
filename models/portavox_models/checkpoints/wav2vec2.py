"""Builds transformers' wav2vec2 CTC models."""

from typing import Annotated, Any, Literal

from pydantic import Field

from portavox_models.checkpoints.files import Files
from portavox_models.checkpoints.options import Count, Size, SomeOptions, unsupported
from portavox_models.errors import CheckpointError
from portavox_models.kernels.linear import Linear
from portavox_models.nn.heads import CtcHead
from portavox_models.nn.model import Model
from portavox_models.nn.wav2vec2 import Wav2Vec2Config, Wav2Vec2Encoder
from portavox_models.nn.weights import Stored, Weights
from portavox_models.text.vocabulary import Vocabulary

_BASE = Wav2Vec2Config()


class _Encoder(SomeOptions):
    conv_dim: Annotated[tuple[Size, ...], Field(min_length=1)] = _BASE.conv_dim
    conv_kernel: tuple[Count, ...] = _BASE.conv_kernel
    conv_stride: tuple[Count, ...] = _BASE.conv_stride
    conv_bias: bool = _BASE.conv_bias
    feat_extract_norm: Literal["group", "layer"] = "group"
    hidden_size: Size = _BASE.hidden_size
    intermediate_size: Size = _BASE.intermediate_size
    num_attention_heads: Count = _BASE.num_attention_heads
    num_hidden_layers: Count = _BASE.num_hidden_layers
    num_conv_pos_embeddings: Count = _BASE.num_conv_pos_embeddings
    num_conv_pos_embedding_groups: Count = _BASE.num_conv_pos_embedding_groups
    do_stable_layer_norm: bool = _BASE.do_stable_layer_norm
    layer_norm_eps: Annotated[float, Field(gt=0, le=1)] = _BASE.layer_norm_eps


class _Rest(SomeOptions):
    """The options outside the encoder. Unknown ones are ignored, as transformers itself ignores them."""

    vocab_size: Size = 32
    pad_token_id: Annotated[int, Field(ge=0)] = 0
    hidden_act: Literal["gelu"] = "gelu"
    feat_extract_activation: Literal["gelu"] = "gelu"
    add_adapter: Literal[False] = False
    adapter_attn_dim: None = None


class _Features(SomeOptions):
    sampling_rate: Literal[16000] = 16000
    feature_size: Literal[1] = 1
    do_normalize: bool = True


class _Tokenizer(SomeOptions):
    tokenizer_class: Literal["Wav2Vec2CTCTokenizer", "Wav2Vec2Tokenizer", None] = None
    word_delimiter_token: str | dict[str, Any] | None = "|"
    replace_word_delimiter_char: Literal[" "] = " "
    target_lang: None = None
    do_lower_case: bool = False


def build(config: dict[str, Any], features: object, files: Files, stored: dict[str, Stored]) -> Model:
    options, rest = _Encoder.read(config, ""), _Rest.read(config, "")
    if not len(options.conv_dim) == len(options.conv_kernel) == len(options.conv_stride):
        raise unsupported("conv_dim", options.conv_dim, "conv_kernel and conv_stride must be as long")
    if options.hidden_size % options.num_attention_heads or (
        options.hidden_size % options.num_conv_pos_embedding_groups
    ):
        raise unsupported("hidden_size", options.hidden_size, "the heads and groups must divide it")
    if rest.pad_token_id >= rest.vocab_size:
        raise unsupported("pad_token_id", rest.pad_token_id, "the blank must be one of the outputs")
    normalize = _Features.read(features, "feature_extractor").do_normalize
    weights = Weights(stored)
    encoder = Wav2Vec2Encoder(Wav2Vec2Config(**options.model_dump(), do_normalize=normalize), weights)
    output = Linear(
        weights.take("lm_head.weight", rest.vocab_size, encoder.dim),
        weights.take("lm_head.bias", rest.vocab_size),
        sensitive=True,
    )
    weights.check_all_taken()
    return Model(encoder, CtcHead(output, rest.pad_token_id), _vocabulary(files, rest))


def _vocabulary(files: Files, rest: _Rest) -> Vocabulary:
    settings = files.json("tokenizer_config.json") if "tokenizer_config.json" in files else {}
    options = _Tokenizer.read(settings, "tokenizer")
    ids = files.json("vocab.json")
    if not all(isinstance(id, int) for id in ids.values()):
        raise CheckpointError("vocab.json holds several vocabularies, which is not supported.")
    delimiter = options.word_delimiter_token
    names = {id: token for token, id in ids.items()} | {rest.pad_token_id: "<pad>"}
    # Outputs past vocab.json are the control tokens that transformers adds.
    tokens = [names.get(id, "<added>") for id in range(rest.vocab_size)]
    space = delimiter["content"] if isinstance(delimiter, dict) else delimiter
    tokens = [" " if token == space else token for token in tokens]
    if options.do_lower_case or "".join(token for token in tokens if len(token) == 1).isupper():
        tokens = [token.lower() for token in tokens]
    # In a pause these models often emit the space twice, with a blank between.
    return Vocabulary(tokens, tight_punctuation=False, single_spaces=True)
