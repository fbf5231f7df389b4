"""Tells whether an edit makes a file stop parsing. Nothing in the file is run, and an unclear case gets no warning."""

import ast
import json
import re
import sys
import time
import tomllib
import warnings
from collections.abc import Iterable
from pathlib import PurePosixPath

from ..domain.errors import CallError, StoreError
from ..domain.files import Change
from ..domain.names import quoted
from .blobs import Blobs
from .text import text_of

_PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"
_FORMATS = {
    **dict.fromkeys((".json", ".jsonc", ".ipynb"), "JSON"),
    **dict.fromkeys((".yaml", ".yml"), "YAML"),
    **dict.fromkeys((".py", ".pyi"), _PYTHON),
    ".toml": "TOML",
}
_MAX_JSON_BYTES, _MAX_BYTES = 10_000_000, 500_000
_MAX_YAML_S = 1.0
_MAX_TOML_DOTS = 200
"""In one line. The parser's memory grows with the square of a dotted key's length."""

_STRING = r'("(?:[^"\\]++|\\.)*+"?)'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*+[\]}])", re.DOTALL)
_TAKES_COMMENTS = re.compile(r"\.jsonc$|(^|/)([tj]sconfig[^/]*|\.eslintrc\.json|\.?devcontainer\.json|\.vscode/.*)$")
_TEMPLATE = re.compile(r"(?<!\$)\{[{%]")
_SOURCE_NAME = "<proposed edit>"


def broken_files(changes: Iterable[Change], blobs: Blobs) -> dict[str, str]:
    """A warning for each path that parsed before these changes, or is new, and does not parse after the last."""
    net: dict[str, Change] = {}
    for change in changes:
        net[change.path] = Change(change.path, net.get(change.path, change).before, change.after)
    return {path: warning for path, change in net.items() if (warning := _warning(change, blobs))}


def _warning(change: Change, blobs: Blobs) -> str | None:
    suffix = PurePosixPath(change.path).suffix.lower()
    if change.after is None or change.after.kind != "file" or (kind := _FORMATS.get(suffix)) is None:
        return None
    if max(change.after.size, (change.before or change.after).size) > (
        _MAX_JSON_BYTES if kind == "JSON" else _MAX_BYTES
    ):
        return None
    try:
        before, after = change.before and text_of(change.before, blobs), text_of(change.after, blobs)
        if kind == "YAML" and before is None and _TEMPLATE.search(after):
            return None
        if kind == "JSON" and suffix != ".ipynb" and _takes_comments(change.path, after if before is None else before):
            before, after = before and _as_strict_json(before), _as_strict_json(after)
        if (error := _error(kind, after)) is None or (before and _error(kind, before)):
            return None
    except (CallError, StoreError, OSError, ValueError, RecursionError, MemoryError, SystemError):
        return None
    return f"Warning: with this change, {quoted(change.path)} does not parse as {kind}: {error[:300]}."


def _takes_comments(path: str, text: str) -> bool:
    return bool(_TAKES_COMMENTS.search(path)) or any(not found[1] for found in _COMMENT.finditer(text))


def _as_strict_json(text: str) -> str:
    """Blanks comments and trailing commas, so that everything else keeps its line and column."""
    for extra in (_COMMENT, _TRAILING_COMMA):
        text = extra.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
    return text if text.strip() else "{}"


def _error(kind: str, text: str) -> str | None:
    try:
        match kind:
            case "JSON":
                json.loads(text, parse_int=len, object_pairs_hook=len)  # `len`, since the values are not needed
            case "TOML":
                if any(line.count(".") > _MAX_TOML_DOTS for line in text.split("\n")):
                    raise ValueError("it cannot be checked quickly")
                tomllib.loads(text)
            case "YAML":
                return _yaml_error(text)
            case _:
                # `catch_warnings` would change the filters of every thread.
                warnings.filterwarnings("ignore", module=_SOURCE_NAME)
                ast.parse(text, _SOURCE_NAME)
    except json.JSONDecodeError as error:
        return f"{error.msg} (at line {error.lineno}, column {error.colno})"
    except tomllib.TOMLDecodeError as error:
        return str(error)
    except SyntaxError as error:
        return f"{error.msg} (at line {error.lineno})"
    return None


def _yaml_error(text: str) -> str | None:
    """Reads events and builds no values, so tags need no constructor and aliases are not expanded."""
    import yaml

    deadline, anchors = time.monotonic() + _MAX_YAML_S, set[str | None]()
    try:
        for event in yaml.parse(text, yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader):  # pyright: ignore
            if time.monotonic() > deadline:
                raise TimeoutError
            if isinstance(event, yaml.AliasEvent) and event.anchor not in anchors and event.start_mark:
                return f"the alias *{event.anchor} has no anchor (at line {event.start_mark.line + 1})"
            if isinstance(event, yaml.NodeEvent):
                anchors.add(event.anchor)
    except yaml.MarkedYAMLError as error:
        return f"{error.problem} (at line {error.problem_mark.line + 1 if error.problem_mark else 1})"
    except yaml.YAMLError as error:
        return str(error).partition("\n")[0]
    return None
