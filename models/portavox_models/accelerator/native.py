"""Loads and calls a shared library of compiled CPU kernels."""

import ctypes
import struct
from collections.abc import Iterable
from pathlib import Path

from torch import Tensor


class Struct:
    """A C struct, with its fields in the order of their declaration. It keeps what they point at alive.

    An integer becomes a long, and a float a double. A tensor or another struct becomes a pointer.
    """

    def __init__(self, **fields: "Argument | float"):
        self.fields = fields
        layout = "".join("d" if isinstance(value, float) else "l" for value in fields.values())
        words = (value if isinstance(value, float) else _word(value) for value in fields.values())
        self._memory = ctypes.create_string_buffer(struct.pack(layout, *words))
        self.address = ctypes.addressof(self._memory)

    def __deepcopy__(self, memo: object) -> "Struct":
        return self  # a copy would point at tensors that it does not keep alive


Argument = Tensor | Struct | int | None


def pointers_to(structs: Iterable[Struct]) -> Struct:
    """Return a C array of pointers to these structs."""
    return Struct(**{str(index): each for index, each in enumerate(structs)})


def _word(argument: Argument) -> int:
    if isinstance(argument, Struct):
        return argument.address
    return argument.data_ptr() if isinstance(argument, Tensor) else argument or 0


class Library:
    """The native kernels, compiled for one instruction set."""

    def __init__(self, path: Path, does_matmul: bool = True, needs_trial: bool = False):
        self.does_matmul = does_matmul  # False leaves the matrix products to oneDNN
        self.needs_trial = needs_trial  # its speed is unknown, so a timed trial decides whether it runs
        self.name = path.name.partition("-")[0]
        self.has_bf16 = self.name.endswith("_bf16")  # the others emulate it, which is no faster than FP32
        self._functions = ctypes.CDLL(str(path))
        self.columns: int = self._functions.panel_columns()  # outputs in one panel of packed weights

    def __repr__(self) -> str:
        return f"Library({self.name}, does_matmul={self.does_matmul}, needs_trial={self.needs_trial})"

    def __deepcopy__(self, memo: object) -> "Library":
        return self

    def __call__(self, function: str, *arguments: Argument) -> None:
        """Call a C function. Tensors and structs are passed as pointers, None as NULL, integers as longs."""
        words = [ctypes.c_long(_word(argument)) for argument in arguments]
        if getattr(self._functions, function)(*words):
            raise MemoryError(f"{function} could not allocate its scratch space")
