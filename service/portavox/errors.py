"""The error for something that a caller asked for, with the names by which a program can tell it."""

from portavox_models.errors import InputError


class RequestError(InputError):
    def __init__(self, message: str, code: str = "invalid_value", param: str | None = None) -> None:
        super().__init__(message)
        self.code, self.param = code, param
