"""From the bytes of a file to 16 kHz blocks."""

from portavox.audio.limits import AudioError, AudioLimits
from portavox.audio.recording import Recording
from portavox.audio.warnings import AudioWarning

__all__ = ["AudioError", "AudioLimits", "AudioWarning", "Recording"]
