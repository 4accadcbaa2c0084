"""Transducer losses in plain PyTorch, for any device and for half-precision logits."""

from portavox_models.losses.functional import Reduction, multiblank_loss, rnnt_loss, tdt_loss

__all__ = ["Reduction", "multiblank_loss", "rnnt_loss", "tdt_loss"]
