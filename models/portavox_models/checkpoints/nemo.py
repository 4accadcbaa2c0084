"""Builds a `Model` from a .nemo archive, or from the folder that it unpacks to."""

from pathlib import PurePosixPath
from typing import Any, Literal

from pydantic import Field
from sentencepiece import SentencePieceProcessor

from portavox_models.checkpoints import nemo_heads
from portavox_models.checkpoints.files import Files
from portavox_models.checkpoints.language_prompt import language_prompt, read_prompt_in_head
from portavox_models.checkpoints.nemo_config import read_config
from portavox_models.checkpoints.nemo_encoders import ConformerOptions, JasperOptions, MelOptions
from portavox_models.checkpoints.options import Count, SomeOptions, unsupported, uses_transducer
from portavox_models.checkpoints.tensors import read_pickles
from portavox_models.errors import CheckpointError
from portavox_models.nn.conformer import ConformerEncoder
from portavox_models.nn.encoder import Encoder
from portavox_models.nn.heads import CtcHead, TransducerHead
from portavox_models.nn.jasper import JasperEncoder
from portavox_models.nn.language_prompt import LanguagePrompt
from portavox_models.nn.model import Model
from portavox_models.nn.streaming_conformer import StreamingConformerEncoder, can_stream
from portavox_models.nn.weights import Weights
from portavox_models.text.vocabulary import Vocabulary

CONFIG = "model_config.yaml"
Config = dict[str, Any]

_WITH_PROMPT = "EncDecRNNTBPEModelWithPrompt"
_MODELS = (
    "EncDecCTCModel",
    "EncDecCTCModelBPE",
    "EncDecRNNTModel",
    "EncDecRNNTBPEModel",
    _WITH_PROMPT,
    "EncDecHybridRNNTCTCModel",
    "EncDecHybridRNNTCTCBPEModel",
)


class _Tokenizer(SomeOptions):
    type: Literal["bpe"] = "bpe"  # NeMo's name for SentencePiece, unigram models included
    model_path: str | None = None
    special_tokens: None = None


class _Prompt(SomeOptions):
    """The part of `model_defaults` that describes a language prompt."""

    initialize_prompt_feature: bool = False
    num_prompts: Count = 128
    prompt_dictionary: dict[str, int] = Field(default_factory=dict)


class _Root(SomeOptions):
    target: str = _MODELS[0]
    sample_rate: Literal[16000] = 16000
    tokenizer: _Tokenizer | None = None


def build(files: Files, decoder: str) -> Model:
    if "module.yaml" in files:
        raise CheckpointError(
            "It is from NeMo 0.x, whose format is not supported. Get a later release of it."
        )
    config = read_config(files[CONFIG].read())
    root = _Root.read(config, "")
    kind = _class_name("target", root.target, *_MODELS)
    weights = Weights(read_pickles(files["model_weights.ckpt"]))
    vocabulary = _subwords(files, root.tokenizer) if root.tokenizer else _characters(config)
    prompt = _language_prompt(config, vocabulary) if kind == _WITH_PROMPT else None
    encoder = _encoder(config, weights, prompt)
    if prompt and not encoder.language_prompt:
        raise CheckpointError("It has a language prompt, which Portavox supports only in streaming models.")
    dim = encoder.dim - prompt.size if prompt else encoder.dim
    head = _head(config, weights, dim, len(vocabulary), decoder)
    if prompt and isinstance(head, TransducerHead):
        read_prompt_in_head(head, weights, dim, prompt)
        vocabulary = vocabulary.with_language_tags()
    weights.check_all_taken()
    return Model(encoder, head, vocabulary, tuple(prompt.indices) if prompt else ())


def _language_prompt(config: Config, vocabulary: Vocabulary) -> LanguagePrompt | None:
    options = _Prompt.read(config.get("model_defaults") or {}, "model_defaults")
    if not options.initialize_prompt_feature:
        return None
    return language_prompt(options.prompt_dictionary, options.num_prompts, vocabulary.tokens)


def _encoder(config: Config, weights: Weights, prompt: LanguagePrompt | None) -> Encoder:
    kind, section = _module(config, "encoder", "ConformerEncoder", "ConvASREncoder")
    _, preprocessor = _module(config, "preprocessor", "AudioToMelSpectrogramPreprocessor")
    features = MelOptions.read(preprocessor, "preprocessor").config(weights)
    if kind != "ConformerEncoder":
        return JasperEncoder(JasperOptions.read(section, "encoder").config(features), weights)
    options = ConformerOptions.read(section, "encoder")
    conformer = options.config(features)
    if can_stream(conformer):
        return StreamingConformerEncoder(conformer, weights, options.streaming_contexts(), prompt)
    return ConformerEncoder(conformer, weights)


def _head(config: Config, weights: Weights, dim: int, tokens: int, decoder: str) -> CtcHead | TransducerHead:
    """Build the CTC or transducer head that `decoder` selects. A hybrid model has both."""
    kind, section = _module(config, "decoder", "RNNTDecoder", "ConvASRDecoder")
    transducer = kind == "RNNTDecoder"
    # Parakeet 0.6B v3 has an `aux_ctc` section, but no such head.
    hybrid = transducer and "aux_ctc" in config and "ctc_decoder.decoder_layers.0.weight" in weights
    if uses_transducer(decoder, has_transducer=transducer, has_ctc=hybrid or not transducer):
        if hybrid:
            weights.skip("ctc_decoder.decoder_layers.0")
        return nemo_heads.transducer_head(
            weights,
            dim,
            tokens,
            nemo_heads.PredictionOptions.read(section, "decoder"),
            nemo_heads.JointOptions.read(_module(config, "joint", "RNNTJoint")[1], "joint"),
            nemo_heads.DecodingOptions.read(config.get("decoding") or {}, "decoding"),
            nemo_heads.LossOptions.read(config.get("loss") or {}, "loss"),
        )
    if hybrid:
        weights.skip("decoder.prediction")
        weights.skip("joint")
        config = config["aux_ctc"]
    where = "aux_ctc." if hybrid else ""
    nemo_heads.CtcOptions.read(_module(config, "decoder", "ConvASRDecoder")[1], where + "decoder")
    nemo_heads.DecodingOptions.read(config.get("decoding") or {}, where + "decoding")
    return nemo_heads.ctc_head(
        weights / ("ctc_decoder" if hybrid else "decoder") / "decoder_layers.0", dim, tokens
    )


def _subwords(files: Files, options: _Tokenizer) -> Vocabulary:
    # Before 2021 the config held a path on the training machine, and the archive a plain tokenizer.model.
    name = PurePosixPath((options.model_path or "tokenizer.model").removeprefix("nemo:")).name
    if name not in files and "tokenizer.model" in files:
        name = "tokenizer.model"
    tokenizer = SentencePieceProcessor()
    try:
        tokenizer.LoadFromSerializedProto(files[name].read())
    except RuntimeError as error:
        raise CheckpointError(f"{name} is not a SentencePiece model.") from error
    return Vocabulary(tokenizer.id_to_piece(list(range(len(tokenizer)))), tokenizer.encode)


def _characters(config: Config) -> Vocabulary:
    name = "joint" if "joint" in config else "decoder"
    labels = config[name].get("vocabulary") or config.get("labels")
    if not isinstance(labels, list) or not all(isinstance(label, str) for label in labels):
        raise unsupported(
            f"{name}.vocabulary", labels, "a model without a tokenizer must list its characters"
        )
    return Vocabulary(labels)


def _module(config: Config, name: str, *supported: str) -> tuple[str, Config]:
    """Return a module's class name, and its section of the config."""
    section = config.get(name)
    if not isinstance(section, dict) or "_target_" not in section:
        raise CheckpointError(f"The config lacks {name}._target_, so it is not a speech recognition model.")
    return _class_name(f"{name}._target_", section["_target_"], *supported), section


def _class_name(option: str, target: object, *supported: str) -> str:
    """Return the class name in a dotted `target`, if it is supported. Nothing is imported."""
    package, _, name = str(target).rpartition(".")
    if name not in supported or (package and not package.startswith("nemo.collections.asr")):
        raise unsupported(option, target, f"Portavox runs NeMo's {', '.join(supported)}")
    return name
