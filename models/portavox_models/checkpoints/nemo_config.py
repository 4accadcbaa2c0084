"""Reads NeMo's `model_config.yaml`, old or new, into plain data in the current layout."""

import re
from typing import Any

import yaml

from portavox_models.errors import CheckpointError

_Loader = getattr(
    yaml, "CSafeLoader", yaml.SafeLoader
)  # the C loader is ten times as fast on a large vocabulary
_MAX_DEPTH = 32
_MAX_NODES = 1_000_000
_REFERENCE = re.compile(r"\$\{(\.*)([\w.]+)\}")


def read_config(text: bytes) -> dict[str, Any]:
    try:
        _check_size(text)
        config = yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise CheckpointError(f"model_config.yaml is not plain YAML: {error}") from error
    if not isinstance(config, dict):
        raise CheckpointError("model_config.yaml does not describe a model.")
    config = _modernize(config, ())
    return dict(config["model"] if "encoder" not in config and "model" in config else config)


def _check_size(text: bytes) -> None:
    """Refuse a config that is too deep or too large once its aliases are expanded.

    Deep nesting overflows the C loader's stack, and aliases of aliases grow exponentially.
    """
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    nodes = 0
    for event in yaml.parse(text, _Loader):
        nodes += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, nodes))
            sizes[event.anchor] = _MAX_NODES  # an alias inside the collection is a cycle: refuse it
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = nodes - start + 1
        if len(opened) > _MAX_DEPTH or nodes > _MAX_NODES:
            raise CheckpointError("model_config.yaml is too large or too deeply nested.")


def _modernize(node: Any, parents: tuple[Any, ...]) -> Any:
    """Resolve `${...}`, and flatten the `cls` and `params` in which configs of 2020 wrap a module."""
    if isinstance(node, list):
        return [_modernize(item, (*parents, node)) for item in node]
    if isinstance(node, str):
        return _resolve(node, parents)
    if not isinstance(node, dict):
        return node
    section = {name: _modernize(value, (*parents, node)) for name, value in node.items()}
    if "cls" in section:
        section["_target_"] = section.pop("cls")
    if isinstance(section.get("params"), dict):
        section |= section.pop("params")
    return section


def _resolve(value: Any, parents: tuple[Any, ...]) -> Any:
    """Return the value that a `${...}` reference points to.

    A broken reference is returned unchanged, so it is an error only if that option is used.
    """
    for _ in range(_MAX_DEPTH):
        if not isinstance(value, str) or not (reference := _REFERENCE.fullmatch(value)):
            break
        dots, path = reference.groups()
        # Leading dots make the path relative: one is this section, and each further one goes up a level.
        trail = list(parents[: max(1, len(parents) - len(dots) + 1)] if dots else parents[:1])
        # A saved config is the `model` section of the training config that its references were written for.
        for step in (path if "model" in trail[-1] else path.removeprefix("model.")).split("."):
            if not isinstance(trail[-1], dict) or step not in trail[-1]:
                return value
            trail.append(trail[-1][step])
        value, parents = trail[-1], tuple(trail[:-1])
    return value
