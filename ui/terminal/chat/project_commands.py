"""The workspace's own slash commands: Markdown files whose text is sent as a message."""

import os
import re
from dataclasses import dataclass
from itertools import islice

from ....domain.errors import CallError, UsageError
from ....domain.text import one_line
from ....tools.skills import FRONT_MATTER, BrokenError, front_matter_fields
from ....workspace.paths import Bounds
from ....workspace.reading import TextReader

FOLDERS = (".agents/commands", ".claude/commands")
"""Of two commands with one name, the earlier folder's counts."""
MAX_BYTES, MAX_COMMANDS, _MAX_FOLDERS = 100_000, 200, 100
_PLACEHOLDER = re.compile(r"\$(ARGUMENTS|[1-9](?!\d))")
_HINT = re.compile(r"^argument-hint:.*$", re.MULTILINE)  # often `[a] [b]`, which is not YAML


@dataclass(frozen=True)
class ProjectCommand:
    description: str
    text: str

    def message(self, arguments: str) -> str:
        """Arguments for which the text has no place go after it."""
        values = {str(number): word for number, word in enumerate(arguments.split(), 1)} | {"ARGUMENTS": arguments}
        text, places = _PLACEHOLDER.subn(lambda found: values.get(found[1], found[0]), self.text)
        return text if places or not arguments else f"{text}\n\n{arguments}"


def find(bounds: Bounds) -> dict[str, str]:
    """Each command's file, by its name. `git/push.md` is `/git:push`."""
    found: dict[str, str] = {}
    for folder in FOLDERS:
        for parent, _, names in islice(os.walk(bounds.root / folder), _MAX_FOLDERS):
            for file in sorted(names):
                inside = os.path.relpath(os.path.join(parent, file), bounds.root / folder)
                name = inside.removesuffix(".md").replace("/", ":").lower()
                if file.endswith(".md") and re.fullmatch(r"[\w:-]+", name):
                    found.setdefault(f"/{name}", f"{folder}/{inside}")
    return dict(sorted(found.items())[:MAX_COMMANDS])


def load(bounds: Bounds, path: str) -> ProjectCommand:
    try:
        return _parsed(_text(bounds, path))
    except BrokenError as error:
        raise UsageError(f"The command file {path} cannot be used: {error}. Correct it, then try again.") from None


def description(bounds: Bounds, path: str) -> str:
    try:
        return one_line(load(bounds, path).description, 70)
    except UsageError:
        return "its file is broken; run it to see why"


def _text(bounds: Bounds, path: str) -> str:
    try:
        with bounds.open(real := bounds.resolve(path)) as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise BrokenError(f"it is larger than {MAX_BYTES // 1000} KB")
            if bounds.is_secret(real):
                raise BrokenError("it may hold secrets")
            if (reader := TextReader(file)).encoding is None:
                raise BrokenError("it is not text")
            return "".join(reader.blocks())
    except CallError:
        raise BrokenError("it does not lead to a file inside the workspace") from None
    except OSError as error:
        raise BrokenError(f"it cannot be read ({error.strerror})") from None


def _parsed(text: str) -> ProjectCommand:
    said = None
    if front := FRONT_MATTER.match(text):
        fields, text = _HINT.sub("", front[1]), text[front.end() :]
        said = front_matter_fields(fields).get("description") if fields.strip() else None
    elif text.startswith("---\n"):
        raise BrokenError("its front matter has no closing --- line")
    if not (text := text.strip()):
        raise BrokenError("it has no text to send")
    return ProjectCommand(said if isinstance(said, str) else text.partition("\n")[0], text)
