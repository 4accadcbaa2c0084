"""Builds a `Model` from a folder in the layout of the transformers library."""

from typing import Any

from portavox_models.checkpoints import nemotron, parakeet, wav2vec2, whisper
from portavox_models.checkpoints.files import Files
from portavox_models.checkpoints.options import unsupported, uses_transducer
from portavox_models.checkpoints.tensors import read_pickles, read_safetensors
from portavox_models.errors import CheckpointError
from portavox_models.nn.model import Model
from portavox_models.nn.weights import Stored

CONFIG = "config.json"

_READERS = {"model.safetensors": read_safetensors, "pytorch_model.bin": read_pickles}
_ARCHITECTURES = {
    "wav2vec2": "Wav2Vec2ForCTC",
    "parakeet_ctc": "ParakeetForCTC",
    "parakeet_rnnt": "ParakeetForRNNT",
    "parakeet_tdt": "ParakeetForTDT",
    "nemotron_asr_streaming": "NemotronAsrStreamingForRNNT",
    "nemotron3_5_asr": "Nemotron3_5AsrForRNNT",
    "whisper": "WhisperForConditionalGeneration",
}
_FAMILIES = {
    "wav2vec2": wav2vec2.build,
    "nemotron_asr_streaming": nemotron.build,
    "nemotron3_5_asr": nemotron.build,
    "whisper": whisper.build,
}


def check_architecture(config: dict[str, Any]) -> str:
    """Return the config's model type, or raise CheckpointError if it is not supported."""
    kind, named = config.get("model_type"), config.get("architectures")
    if not isinstance(kind, str) or kind not in _ARCHITECTURES:
        raise unsupported("model_type", kind, f"Portavox runs {', '.join(_ARCHITECTURES)}")
    if named and named != [_ARCHITECTURES[kind]]:
        raise unsupported("architectures", named, f"only {_ARCHITECTURES[kind]} transcribes")
    return kind


def has_weights(files: Files) -> bool:
    return any(name in files or f"{name}.index.json" in files for name in _READERS)


def build(files: Files, decoder: str) -> Model:
    config = files.json(CONFIG)
    kind = check_architecture(config)
    ctc = kind in ("wav2vec2", "parakeet_ctc")
    uses_transducer(decoder, has_transducer=not ctc and kind != "whisper", has_ctc=ctc)
    return _FAMILIES.get(kind, parakeet.build)(config, _feature_options(files), files, _tensors(files))


def _feature_options(files: Files) -> object:
    """Return the feature extractor's options, from the newer file or else the older one."""
    if "processor_config.json" in files:
        processor = files.json("processor_config.json")
        if "feature_extractor" in processor:
            return processor["feature_extractor"]
    return files.json("preprocessor_config.json")


def _tensors(files: Files) -> dict[str, Stored]:
    for name, read in _READERS.items():
        if name in files:
            return read(files[name])
        if f"{name}.index.json" in files:
            shards = set(files.json(f"{name}.index.json")["weight_map"].values())
            return {key: tensor for shard in sorted(shards) for key, tensor in read(files[shard]).items()}
    raise CheckpointError(f"The folder lacks {' or '.join(_READERS)}.")
