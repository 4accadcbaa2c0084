"""Builds transformers' Nemotron speech models, which are NeMo's cache-aware streaming FastConformers."""

from dataclasses import replace
from typing import Any, Literal

from pydantic import Field

from portavox_models.checkpoints import parakeet
from portavox_models.checkpoints.files import Files
from portavox_models.checkpoints.language_prompt import AUTO, language_prompt, read_prompt_in_head
from portavox_models.checkpoints.options import Count, Frames, SomeOptions
from portavox_models.nn.model import Model
from portavox_models.nn.streaming_conformer import StreamingConformerEncoder
from portavox_models.nn.weights import Stored

PROCESSOR = "processor_config.json"
MAX_SUBSAMPLING_STAGES = 5

# Parts of weights' names in transformers, and the same parts in NeMo.
_NEMO_NAMES = {
    "encoder.subsampling.conv_in.": "encoder.pre_encode.conv.0.",
    **{
        f"encoder.subsampling.layers.{stage}.{name}_conv.": f"encoder.pre_encode.conv.{3 * stage + offset}."
        for stage in range(MAX_SUBSAMPLING_STAGES - 1)
        for name, offset in (("depthwise", 2), ("pointwise", 3))
    },
    "prompt_projector.linear_1.": "prompt_kernel.0.",
    "prompt_projector.linear_2.": "prompt_kernel.2.",
    **parakeet.NEMO_NAMES,
}


class _Features(parakeet.FeatureOptions):
    mel_filters_dtype: Literal["float32"] = "float32"


class _Encoder(parakeet.EncoderOptions):
    sliding_window: Count = 71  # the left context, and the frame itself
    default_num_lookahead_tokens: Frames = 13
    supported_num_lookahead_tokens: list[Frames] = Field(default_factory=list)


class _Processor(SomeOptions):
    """The processor's options, which overrule the encoder's as they do in transformers."""

    default_num_lookahead_tokens: Frames | None = None
    supported_num_lookahead_tokens: list[Frames] | None = None
    prompt_dictionary: dict[str, int] = Field(default_factory=dict)


class _English(parakeet.TransducerOptions):
    vocab_size: int = 1025
    blank: int = Field(1024, alias="blank_token_id")
    durations: list[Frames] = Field(default_factory=list, max_length=0)


class _Multilingual(_English):
    vocab_size: int = 13088
    blank: int = Field(13087, alias="blank_token_id")
    num_prompts: Count = 128
    default_prompt_id: int = 101


def build(config: dict[str, Any], features: object, files: Files, stored: dict[str, Stored]) -> Model:
    options = (_Multilingual if config["model_type"] == "nemotron3_5_asr" else _English).read(config, "")
    parakeet.check_blank(options.blank, options.vocab_size)
    processor = _Processor.read(files.json(PROCESSOR) if PROCESSOR in files else {}, "processor")
    sizes = _Encoder.read(config.get("encoder_config") or {}, "encoder_config")
    left, right = sizes.sliding_window - 1, processor.default_num_lookahead_tokens
    conformer = replace(
        sizes.config(replace(_Features.read(features, "feature_extractor").config(), normalize=None)),
        causal_subsampling=True,
        conv_left=sizes.conv_kernel_size - 1,
        conv_norm="layer_norm",
        context=(left, sizes.default_num_lookahead_tokens if right is None else right),
        chunked=True,
    )
    lookaheads = processor.supported_num_lookahead_tokens or sizes.supported_num_lookahead_tokens
    vocabulary = parakeet.read_vocabulary(files, options.blank)
    prompt = None
    if isinstance(options, _Multilingual):
        dictionary = {AUTO: options.default_prompt_id} | processor.prompt_dictionary
        prompt = language_prompt(dictionary, options.num_prompts, vocabulary.tokens)
        vocabulary = vocabulary.with_language_tags()
    with parakeet.as_nemo_weights(stored, _NEMO_NAMES) as weights:
        encoder = StreamingConformerEncoder(conformer, weights, [(left, each) for each in lookaheads], prompt)
        head = options.head(weights, conformer.dim, tdt=False)
        if prompt:
            read_prompt_in_head(head, weights, conformer.dim, prompt)
    return Model(encoder, head, vocabulary, tuple(prompt.indices) if prompt else ())
