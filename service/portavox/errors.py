"""Defines the error for an invalid request."""

from portavox_models.errors import InputError


class RequestError(InputError):
    """Reports an invalid request. For programs, `code` names the cause and `param` the field at fault."""

    def __init__(self, message: str, code: str = "invalid_value", param: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.param = param
