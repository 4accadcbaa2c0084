"""The starter model: wav2vec2-base-960h, frozen, under a small RNN-T head that ships in the package."""

from portavox_models.starter.head import transducer_head

__all__ = ["transducer_head"]
