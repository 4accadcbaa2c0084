"""The errors that users see. Each message names the cause and, if there is one, the remedy."""


class PortavoxError(Exception):
    """The base of every error that Portavox raises on purpose."""


class CheckpointError(PortavoxError):
    """A model cannot be found, downloaded or understood."""


class SpeakerModelError(PortavoxError):
    """The speaker model cannot be loaded, or fails its self-test. Only diarization is affected."""


class DeviceError(PortavoxError):
    """The device is absent, or cannot compute in the precision that was named."""


class DeviceLostError(DeviceError):
    """The device failed while running. Only a new process can use it again."""


class OutOfMemoryError(DeviceError):
    """One clip, even alone, does not fit in the device's memory."""


class InputError(PortavoxError, ValueError):
    """The model cannot take a waveform, a text or a keyword."""
