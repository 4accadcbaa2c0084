"""From the bytes of a file to 16 kHz blocks."""

from portavox.audio.limits import AudioError, AudioLimits
from portavox.audio.recording import Recording

__all__ = ["AudioError", "AudioLimits", "Recording"]
