"""Errors that say why the engine did not run a task, when the task itself is not at fault."""

from portavox_models.errors import PortavoxError


class OverloadedError(PortavoxError):
    """There is too much work. The same request is likely to succeed in `retry_after` seconds."""

    def __init__(self, message: str, code: str, retry_after: float = 1) -> None:
        super().__init__(message)
        self.code = code
        self.retry_after = retry_after


class UnavailableError(PortavoxError):
    """This process cannot take work: it is loading or stopping, or its device has failed."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


class DroppedError(PortavoxError):
    """A partial result was given up, because it would have come too late to be of use."""
