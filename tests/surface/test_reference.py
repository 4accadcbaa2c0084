"""The manual lists exactly the error and warning codes that the service has, and shows real replies."""

import ast
import json
import re
from functools import cache

from support import ROOT
from surface.facts.common import fields

REFERENCE = ROOT / "docs/reference"
RELEASED_FACTS = set((ROOT / "tests/surface/released.txt").read_text().splitlines())
# These are built at run time, from an HTTP status's phrase or an event's prefix.
COMPOSED_CODES = {"not_found", "method_not_allowed", "input_audio_buffer_full"}
# The release documented these, but only a fault, a timeout or a rare file causes them, so `facts` cannot.
RELEASED_FAULT_CODES = {
    *("loading", "draining", "device_hung", "device_lost", "worker_lost", "out_of_memory"),
    *("model_unavailable", "speaker_model_unavailable", "insufficient_storage"),
    *("too_many_requests", "queue_full", "queue_timeout", "upload_stalled", "audio_stalled", "session_idle"),
    *("other_tracks", "missed_speech", "other_language"),
}


def listed_codes():
    return re.findall(r"(?m)^\| `([a-z_]+)` \|", (REFERENCE / "errors.md").read_text())


@cache
def service_nodes():
    trees = [ast.parse(path.read_text()) for path in (ROOT / "service").rglob("*.py")]
    return [node for tree in trees for node in ast.walk(tree)]


def parameter_names(definition):
    """Return the positional parameters of a function, of a class's `__init__`, or of a dataclass."""
    if not isinstance(definition, ast.ClassDef):
        return [each.arg for each in definition.args.args if each.arg not in ("self", "cls")]
    for member in definition.body:
        if isinstance(member, ast.FunctionDef) and member.name == "__init__":
            return parameter_names(member)
    return [member.target.id for member in definition.body if isinstance(member, ast.AnnAssign)]


def code_positions():
    """Return, for each callable that has a parameter `code`, that parameter's position."""
    positions = {}
    for node in service_nodes():
        if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            names = parameter_names(node)
            if "code" in names and node.name != "__init__":
                positions[node.name] = names.index("code")
    return positions


def code_expressions():
    """Yield each expression that is passed as the `code` of something, or assigned to that name."""
    positions = code_positions()
    for node in service_nodes():
        match node:
            case (
                ast.keyword(arg="code", value=value) | ast.Assign(targets=[ast.Name(id="code")], value=value)
            ):
                yield value
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in positions:
                yield from node.args[positions[name] : positions[name] + 1]
            case ast.ClassDef(bases=[ast.Name(id=base), *_]) if base in positions:
                for inner in ast.walk(node):
                    if isinstance(inner, ast.Call) and ast.unparse(inner.func) == "super().__init__":
                        yield from inner.args[positions[base] : positions[base] + 1]


def literals(expression):
    """Return the strings that an expression can be, as far as its text shows them."""
    match expression:
        case ast.Constant(value=str(text)):
            return {text}
        case ast.IfExp(body=first, orelse=second):
            return literals(first) | literals(second)
    return set()


def test_every_code_in_the_source_is_listed_once():
    found = {code for expression in code_expressions() for code in literals(expression)}
    # One from each way of passing a code, so that the search cannot silently go blind.
    assert {"invalid_api_key", "empty_file", "truncated", "worker_lost", "audio_stalled"} <= found
    found.discard("en")  # a language's code
    assert found - set(listed_codes()) == set()
    assert len(listed_codes()) == len(set(listed_codes()))


def test_every_listed_code_is_in_the_source():
    strings = {text for node in service_nodes() for text in literals(node)}
    assert set(listed_codes()) - strings - COMPOSED_CODES == set()


def test_the_released_codes_of_faults_are_still_listed():
    assert RELEASED_FAULT_CODES - set(listed_codes()) == set()


def test_the_whole_verbose_reply_has_the_fields_of_a_real_one():
    examples = map(json.loads, re.findall(r"(?s)```json\n(.*?)```", (REFERENCE / "api.md").read_text()))
    [example] = [each for each in examples if "segments" in each]
    real = {fact for fact in RELEASED_FACTS if fact.startswith("words: reply") and ".logprobs" not in fact}
    assert set(fields("words: reply", example)) == real
