"""Reads the YAML between two `---` lines at the start of a Markdown file, as people type it."""

import re
import textwrap
from typing import Any, cast

from ..workspace.agent_files import BrokenError

MAX_CHARACTERS = 16_384
_MAX_DEPTH = 20
_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.MULTILINE)
_ENTRY = re.compile(r"""^["']?([\w-]+)["']?[ \t]*:(.*(?:\n(?!["']?[\w-]+["']?[ \t]*:|#).*)*)""", re.MULTILINE)
_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


def split(text: str) -> tuple[dict[str, object], str]:
    """The fields, by names in lower case with hyphens, and the text after them."""
    if not (opening := _OPENING.match(text)):
        return {}, text.strip()
    if not (closing := _CLOSING.search(text, opening.end(), MAX_CHARACTERS)):
        raise BrokenError(f"its front matter has no closing --- line within {MAX_CHARACTERS >> 10} KB")
    front = textwrap.dedent(text[opening.end() : closing.start()].replace("\N{NO-BREAK SPACE}", " "))
    fields = mapping(front)
    if fields is None or isinstance(fields.get("description"), dict):
        if not (entries := list(_ENTRY.finditer(front))):
            raise BrokenError("its front matter needs lines such as 'description: ...'")
        fields = {entry[1]: _value(entry) for entry in entries}
    return {key.lower().replace("_", "-"): value for key, value in fields.items()}, text[closing.end() :].strip()


def _value(entry: re.Match[str]) -> object:
    """An entry that is not YAML counts as plain text, since other agents take `description: Use when: ...` too."""
    parsed = (mapping(entry[0]) or {}).get(entry[1])
    if parsed is not None and not (entry[1] == "description" and isinstance(parsed, dict)):
        return parsed
    # A mistyped line must not vanish into the entry before it, least of all one that keeps a skill from the model.
    stray = r"\n.*disable.model.invocation" + r"|\n\S.*" * (entry[1].lower() != "description")
    if found := re.search(stray, entry[2]):
        raise BrokenError(f"its front matter is not valid YAML at {line(found[0], 60)!r}")
    return entry[2].strip()


def mapping(text: str) -> dict[str, object] | None:
    """None unless the text is a YAML mapping, or empty."""
    import yaml

    try:
        depth = 0
        # The scanner's time grows with the square of the depth, so look before building anything.
        for event in yaml.parse(text, yaml.BaseLoader):  # pyright: ignore[reportUnknownMemberType, reportUnknownVariableType]
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_DEPTH:
                raise BrokenError("its YAML is nested too deeply")
        # This loader makes only text, lists and mappings. It shares an alias's value, and merges nothing.
        fields: Any = yaml.load(text, yaml.BaseLoader) or {}
    except (yaml.YAMLError, ValueError, OverflowError):
        return None
    return cast("dict[str, object]", fields) if isinstance(fields, dict) else None


def line(value: object, limit: int = 1024) -> str:
    """A text, or a list of texts, as one line."""
    parts = cast("list[object]", value) if isinstance(value, list) else [value]
    words = " ".join(part[: 2 * limit] for part in parts[:limit] if isinstance(part, str)).split()
    text = "".join(filter(str.isprintable, " ".join(words)))
    return text if len(text) <= limit else text[: limit - 3] + "..."


def flag(fields: dict[str, object], key: str, *, default: bool) -> bool:
    if (word := line(fields.get(key)).lower()) not in ("", *_TRUE, *_FALSE):
        raise BrokenError(f"its {key} must be true or false")
    return word in _TRUE if word else default
