"""Stands in for the packages that the kit leaves out, so that Portavox can be imported without them.

A package that the machine has is used as it is. Any name can be imported from a stub, and calling it raises
ModuleNotFoundError. Only wordfreq's stub works: it has no word list for any language.
"""

import sys
from collections.abc import Iterator, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.metadata import Distribution, DistributionFinder
from types import ModuleType
from typing import Any, NoReturn

# Each package that is left out, by its name in pyproject.toml, and the module that Portavox imports from it.
LEFT_OUT = {
    "av": "av",
    "dbos": "dbos",
    "huggingface-hub": "huggingface_hub",
    "icu4py": "icu4py",
    "jiwer": "jiwer",
    "num2words": "num2words",
    "obstore": "obstore",
    "opencc": "opencc",
    "opentelemetry-exporter-otlp-proto-http": "opentelemetry.exporter",
    "opentelemetry-sdk": "opentelemetry.sdk",
    "scipy": "scipy",
    "sqlalchemy": "sqlalchemy",
    "standardwebhooks": "standardwebhooks",
    "whisper-normalizer": "whisper_normalizer",
    "wordfreq": "wordfreq",
    "wyoming": "wyoming",
}


def install() -> None:
    """Add the stubs' finder after Python's own, so that it is asked only for what they cannot find."""
    sys.meta_path.append(_StubFinder())


def uninstall() -> None:
    """Remove the stubs before importing a library that probes for optional packages, as transformers does."""
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _StubFinder)]
    for name, module in list(sys.modules.items()):
        if isinstance(module, _StubModule):
            del sys.modules[name]


class _StubType(type):
    """The type of every name in a stub. Such a name is a class, so it can stand in an annotation."""

    def __call__(cls, *_: object, **__: object) -> NoReturn:
        raise ModuleNotFoundError(f"The device kit does not include {cls.__name__}.")

    def __getattr__(cls, name: str) -> "_StubType":
        return _stub_attribute(cls.__name__, name)


class _StubModule(ModuleType):
    def __getattr__(self, name: str) -> _StubType:
        return _stub_attribute(self.__name__, name)


def _stub_attribute(owner: str, name: str) -> _StubType:
    if name.startswith("_"):  # Python and its libraries probe for such names
        raise AttributeError(name)
    return _StubType(f"{owner}.{name}", (Exception,), {})  # an `except` clause may name it


class _WordfreqDistribution(Distribution):
    """Gives the wordfreq stub a version, which Portavox puts in the keys of its caches."""

    def read_text(self, filename: str) -> str | None:
        return "Name: wordfreq\nVersion: 0\n" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> NoReturn:
        raise FileNotFoundError(path)


class _StubFinder(DistributionFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        parent = sys.modules.get(name.rpartition(".")[0])
        if name in LEFT_OUT.values() or isinstance(parent, _StubModule):
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _StubModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "wordfreq":
            vars(module)["available_languages"] = lambda _: {}

    def find_distributions(self, context: DistributionFinder.Context | None = None) -> Iterator[Distribution]:
        if context and context.name == "wordfreq":
            yield _WordfreqDistribution()
