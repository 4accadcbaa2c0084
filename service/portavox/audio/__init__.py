"""Decodes audio files and streams into blocks of 16 kHz samples.

`Recording` is the entry point for files: `containers/` finds the recordings in a file and any damage to them,
`decoders/` turns each into samples, and `channels` mixes them. `raw` decodes live mono audio, which has no
header, and `live/` a stream that may have a container or separate channels.
"""

from portavox.audio.limits import AudioError, AudioLimits
from portavox.audio.recording import Recording

__all__ = ["AudioError", "AudioLimits", "Recording"]
