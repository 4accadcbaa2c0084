"""Builds transformers' Parakeet models, which are NeMo's FastConformers with other names for the weights."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from pydantic import Field

from portavox_models.checkpoints import nemo_heads
from portavox_models.checkpoints.files import Files
from portavox_models.checkpoints.options import (
    Count,
    Frames,
    Options,
    Samples,
    Size,
    SomeOptions,
    unsupported,
)
from portavox_models.errors import CheckpointError
from portavox_models.nn.conformer import ConformerConfig, ConformerEncoder
from portavox_models.nn.features import MelConfig
from portavox_models.nn.heads import JointActivation, TransducerHead
from portavox_models.nn.model import Model
from portavox_models.nn.weights import Stored, Weights
from portavox_models.text.vocabulary import Vocabulary

# Parts of weights' names in transformers, and the same parts in NeMo.
NEMO_NAMES = {
    "encoder.subsampling.layers.": "encoder.pre_encode.conv.",
    "encoder.subsampling.linear.": "encoder.pre_encode.out.",
    ".conv.norm.": ".conv.batch_norm.",
    ".self_attn.bias_": ".self_attn.pos_bias_",
    ".self_attn.q_proj.": ".self_attn.linear_q.",
    ".self_attn.k_proj.": ".self_attn.linear_k.",
    ".self_attn.v_proj.": ".self_attn.linear_v.",
    ".self_attn.o_proj.": ".self_attn.linear_out.",
    ".self_attn.relative_k_proj.": ".self_attn.linear_pos.",
    "decoder.embedding.": "decoder.prediction.embed.",
    "decoder.lstm.": "decoder.prediction.dec_rnn.lstm.",
    "decoder.decoder_projector.": "joint.pred.",
    "encoder_projector.": "joint.enc.",
    "joint.head.": "joint.joint_net.1.",
}


class FeatureOptions(Options):
    harmless = "feature_extractor_type processor_class padding_side padding_value return_attention_mask"

    sampling_rate: Literal[16000] = 16000
    feature_size: Count = 80
    hop_length: Samples = 160
    win_length: Samples = 400
    n_fft: Samples = 512
    preemphasis: Annotated[float, Field(ge=0, le=1)] | None = 0.97

    def config(self) -> MelConfig:
        if self.n_fft % 2 or self.win_length > self.n_fft:
            raise unsupported("feature_extractor.n_fft", self.n_fft, "it must be even, and hold a window")
        return MelConfig(
            self.feature_size, self.win_length, self.hop_length, self.n_fft, self.preemphasis or 0
        )


class EncoderOptions(Options):
    harmless = """
        model_type dtype torch_dtype transformers_version _name_or_path architectures initializer_range
        dropout dropout_positions layerdrop activation_dropout attention_dropout
        max_position_embeddings num_mel_bins num_key_value_heads
    """

    hidden_size: Size = 1024
    num_hidden_layers: Count = 24
    num_attention_heads: Count = 8
    intermediate_size: Size = 4096
    conv_kernel_size: Count = 9
    attention_bias: bool = True
    convolution_bias: bool = True
    scale_input: bool = True
    subsampling_factor: Literal[2, 4, 8, 16, 32] = 8
    subsampling_conv_channels: Size = 256
    subsampling_conv_kernel_size: Literal[3] = 3
    subsampling_conv_stride: Literal[2] = 2
    hidden_act: Literal["silu", "swish"] = "silu"
    subsampler_hidden_act: Literal["relu"] = "relu"

    def config(self, features: MelConfig) -> ConformerConfig:
        if self.convolution_bias != self.attention_bias:
            raise unsupported("convolution_bias", self.convolution_bias, "it must equal attention_bias")
        if self.hidden_size % self.num_attention_heads or self.hidden_size % 2:
            raise unsupported("hidden_size", self.hidden_size, "it must be even, and a multiple of the heads")
        return ConformerConfig(
            features=features,
            layers=self.num_hidden_layers,
            dim=self.hidden_size,
            heads=self.num_attention_heads,
            feed_forward=self.intermediate_size,
            subsampling="dw_striding",
            subsampling_factor=self.subsampling_factor,
            subsampling_channels=self.subsampling_conv_channels,
            conv_kernel=self.conv_kernel_size,
            xscaling=self.scale_input,
            bias=self.attention_bias,
        )


class _Ctc(SomeOptions):
    vocab_size: Size = 1025
    blank: int = Field(1024, alias="pad_token_id")


class TransducerOptions(SomeOptions):
    vocab_size: Size = 8193
    blank: int = Field(8192, alias="blank_token_id")
    decoder_hidden_size: Size = 640
    num_decoder_layers: Count = 2
    hidden_act: JointActivation = "relu"
    max_symbols_per_step: Count = 10
    durations: Annotated[list[Frames], Field(min_length=1)] = Field(default=[0, 1, 2, 3, 4])

    def head(self, weights: Weights, dim: int, tdt: bool) -> TransducerHead:
        durations = self.durations if tdt else []
        hidden = self.decoder_hidden_size
        prednet = {"pred_hidden": hidden, "pred_rnn_layers": self.num_decoder_layers}
        jointnet = {"joint_hidden": hidden, "activation": self.hidden_act}
        greedy = {"max_symbols": self.max_symbols_per_step}
        return nemo_heads.transducer_head(
            weights,
            dim,
            self.blank,
            nemo_heads.PredictionOptions.read({"prednet": prednet}, ""),
            nemo_heads.JointOptions.read({"jointnet": jointnet, "num_extra_outputs": len(durations)}, ""),
            nemo_heads.DecodingOptions.read({"greedy": greedy, "durations": durations}, ""),
            nemo_heads.LossOptions(),
        )


def build(config: dict[str, Any], features: object, files: Files, stored: dict[str, Stored]) -> Model:
    mel = FeatureOptions.read(features, "feature_extractor").config()
    conformer = EncoderOptions.read(config.get("encoder_config") or {}, "encoder_config").config(mel)
    kind = config["model_type"]
    options = _Ctc.read(config, "") if kind == "parakeet_ctc" else TransducerOptions.read(config, "")
    check_blank(options.blank, options.vocab_size)
    with as_nemo_weights(stored, NEMO_NAMES) as weights:
        encoder = ConformerEncoder(conformer, weights)
        head = (
            nemo_heads.ctc_head(weights / "ctc_head", encoder.dim, options.blank)
            if isinstance(options, _Ctc)
            else options.head(weights, encoder.dim, tdt=kind == "parakeet_tdt")
        )
    return Model(encoder, head, read_vocabulary(files, options.blank))


def check_blank(blank: int, vocab_size: int) -> None:
    if blank != vocab_size - 1:
        raise unsupported("vocab_size", vocab_size, f"the blank, {blank}, must come last")


@contextmanager
def as_nemo_weights(stored: dict[str, Stored], names: dict[str, str]) -> Iterator[Weights]:
    """Give the weights NeMo's names, and check at the end that all were taken. Errors use their own."""
    weights = Weights({_rename(name, names): each for name, each in stored.items()})
    try:
        yield weights
        weights.check_all_taken()
    except CheckpointError as error:
        raise CheckpointError(_rename(str(error), {new: old for old, new in names.items()})) from error


def _rename(text: str, names: dict[str, str]) -> str:
    for old, new in names.items():
        text = text.replace(old, new)
    return text


def read_vocabulary(files: Files, size: int) -> Vocabulary:
    from tokenizers import Tokenizer  # only this layout needs it

    definition = files.json("tokenizer.json")
    try:
        # The tokenizer splits text at each added token, which misplaces the spaces around it. So drop
        # the added tokens that the plain vocabulary has too, such as Parakeet's digits.
        plain = len(definition["model"]["vocab"])
        definition["added_tokens"] = [each for each in definition["added_tokens"] if each["id"] >= plain]
        loaded: Any = Tokenizer.from_str(json.dumps(definition))
        tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded  # from tokenizers 1.0 on
    except Exception as error:  # the library has no error type of its own
        raise CheckpointError(f"tokenizer.json cannot be read: {error}.") from error
    tokens = [token for id in range(size) if (token := tokenizer.id_to_token(id)) is not None]
    if len(tokens) != size:
        raise CheckpointError(f"tokenizer.json has {len(tokens)} of the model's {size} tokens.")
    return Vocabulary(tokens, lambda text: list(tokenizer.encode(text, add_special_tokens=False).ids))
