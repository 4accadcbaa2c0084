"""From the bytes of a file to 16 kHz blocks, and from blocks to pieces that a model can take."""

from portavox.audio.limits import AudioError, Limits
from portavox.audio.recording import Recording

__all__ = ["AudioError", "Limits", "Recording"]
