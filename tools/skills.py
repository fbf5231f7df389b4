"""Skills: instructions in the workspace that the model knows by name and description, and reads when one fits."""

import os
import re
from typing import cast

from ..domain.errors import CallError
from ..domain.names import quoted
from ..workspace.paths import Bounds, open_regular
from ..workspace.reading import TextReader

FOLDERS = (".agents/skills", ".claude/skills")
"""Of two skills with one name, the earlier folder's counts."""
MAX_SKILLS = 100
MAX_FRONT_MATTER_BYTES = 16_384
MAX_NAME_CHARS = 64
MAX_DESCRIPTION_CHARS = 1024
_MAX_DEPTH = 20

FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_INTRODUCTION = (
    "The workspace has skills: instructions for particular tasks. When a description fits your task, "
    "read that skill's file with read_file before you start. Paths in a skill are relative to its folder."
)


class BrokenError(Exception):
    """The text completes "The skill ... was left out: "."""


def skills_section(bounds: Bounds) -> tuple[str, list[str]]:
    """The list for the system prompt, and what to tell the user about skills that were left out."""
    problems: list[str] = []
    files: dict[str, str] = {}  # by real path, since one folder is often a symlink to the other
    for folder in FOLDERS:
        try:
            names = os.listdir(bounds.root / bounds.resolve(folder)) if os.path.lexists(bounds.root / folder) else []
        except (CallError, OSError):
            problems.append(f"No skills were loaded from {folder}: it is not a readable folder inside the workspace.")
            continue
        for name in sorted(names):
            if os.path.lexists(bounds.root / (path := f"{folder}/{name}/SKILL.md")):
                files.setdefault(os.path.realpath(bounds.root / path), path)
    skills: list[tuple[str, str, str]] = []
    for path in list(files.values())[:MAX_SKILLS]:
        try:
            name, description = _name_and_description(path, front_matter_fields(_front_matter(bounds, path)))
        except BrokenError as error:
            problems.append(f"The skill {quoted(path)} was left out: {error}.")
            continue
        if not any(name == taken and other.split("/")[0] != path.split("/")[0] for taken, _, other in skills):
            skills.append((name, description, path))
    if len(files) > MAX_SKILLS:
        problems.append(f"The workspace has {len(files)} skills, and only the first {MAX_SKILLS} were read.")
    lines = [f"- {name}: {description} ({quoted(path)})" for name, description, path in sorted(skills)]
    return "\n".join([_INTRODUCTION, *lines]) if lines else "", problems


def _front_matter(bounds: Bounds, path: str) -> str:
    try:
        with open_regular(bounds.root / bounds.resolve(path)) as file:
            text = next(TextReader(file).blocks(), "")[:MAX_FRONT_MATTER_BYTES]
    except CallError:
        raise BrokenError("it does not lead to a file inside the workspace") from None
    except OSError as error:
        raise BrokenError(f"it cannot be read ({error.strerror})") from None
    if found := FRONT_MATTER.match(text):
        return found[1]
    raise BrokenError(
        f"it must start with a name and a description between two --- lines, within {MAX_FRONT_MATTER_BYTES >> 10} KB"
    )


def front_matter_fields(text: str) -> dict[str, object]:
    import yaml

    try:
        depth = 0
        # The scanner's time grows with the square of the depth, so look before building anything.
        for event in yaml.parse(text, yaml.BaseLoader):  # pyright: ignore[reportUnknownMemberType, reportUnknownVariableType]
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_DEPTH:
                raise BrokenError("its front matter is nested too deeply")
        # This loader makes only text, lists and mappings. It shares an alias's value, and merges nothing.
        fields: object = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 2}" if mark else ""
        raise BrokenError(f"its front matter is not valid YAML{where} (put quotes around text with a colon)") from None
    if not isinstance(fields, dict):
        raise BrokenError("its front matter needs the lines 'name: ...' and 'description: ...'")
    return cast("dict[str, object]", fields)


def _name_and_description(path: str, fields: dict[str, object]) -> tuple[str, str]:
    name = _line(fields.get("name") or path.split("/")[-2], MAX_NAME_CHARS)
    description = _line(fields.get("description"), MAX_DESCRIPTION_CHARS)
    if not name or not description:
        raise BrokenError(f"its front matter needs a {'description' if name else 'name'}, as text")
    return name, description


def _line(value: object, limit: int) -> str:
    text = "".join(filter(str.isprintable, " ".join(value.split()))) if isinstance(value, str) else ""
    return text if len(text) <= limit else text[: limit - 3] + "..."
