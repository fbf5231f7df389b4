"""Reads the patch format of `apply_patch`, which OpenAI's models are trained to write.

*** Begin Patch
*** Update File: old/name.py
*** Move to: new/name.py
@@ def main():
-    return 1
+    return 0
*** End Patch
"""

import os
import re
from dataclasses import dataclass, field
from enum import StrEnum

from .errors import CallError

BEGIN, _END, _END_OF_FILE = "*** Begin Patch", "*** End Patch", "*** End of File"
MAX_CHARACTERS = 20_000_000
MAX_PARTS = 1000
"""How many files and passages one patch may have."""
_HEADER = re.compile(r"^(\*\*\* (Add File|Delete File|Update File|Move to):[ \t]*)(\S.*)", re.MULTILINE)
_LINE_NUMBERS = re.compile(r"-\d+(,\d+)? \+\d+(,\d+)? @@")
_HEADERS = "`*** Add File: PATH`, `*** Update File: PATH` or `*** Delete File: PATH`"


class Verb(StrEnum):
    ADD = "Add File"
    DELETE = "Delete File"
    UPDATE = "Update File"


@dataclass
class Passage:
    """One place in a file: the lines to remove and to add there, and the lines around them."""

    number: int
    """Its first line in the patch."""
    anchors: list[str] = field(default_factory=list[str])
    """Lines that come before it in the file, outermost first."""
    lines: list[tuple[str, str]] = field(default_factory=list[tuple[str, str]])
    """Each with its sign: a space, `-` or `+`."""
    at_end: bool = False

    @property
    def old(self) -> list[str]:
        return [text for sign, text in self.lines if sign != "+"]

    @property
    def new(self) -> list[str]:
        return [text for sign, text in self.lines if sign != "-"]


@dataclass
class Section:
    """What a patch does to one file."""

    verb: Verb
    path: str
    move_to: str | None = None
    passages: list[Passage] = field(default_factory=list[Passage])
    content: str = ""
    """Of a file that is added."""


def paths(patch: str) -> list[str]:
    """The paths that a patch names, even a malformed one."""
    return list(dict.fromkeys(found[3].strip() for found in _HEADER.finditer(patch)))


def under(folder: str, patch: str) -> str:
    """The patch with its relative paths taken from this folder."""
    return _HEADER.sub(lambda found: found[1] + os.path.join(folder, found[3]), patch)


def parse(patch: str) -> list[Section]:
    """Raises `CallError`, which names the line at fault."""
    if len(patch) > MAX_CHARACTERS:
        raise CallError(f"The patch has more than {MAX_CHARACTERS:,} characters. Send it in parts.")
    lines = patch.removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
    filled = [index for index, line in enumerate(lines) if line.strip()]
    if not filled or lines[filled[0]].strip() != BEGIN:
        raise CallError(f"A patch starts with the line `{BEGIN}`, and then has {_HEADERS}. It is not a unified diff.")
    if lines[filled[-1]].strip() != _END:
        raise CallError(f"The patch does not end with the line `{_END}`, so it may be cut short. Send all of it.")
    groups: list[tuple[int, list[str]]] = []
    for number, line in enumerate(lines[filled[0] + 1 : filled[-1]], filled[0] + 2):
        if (header := _HEADER.match(line)) and header[2] != "Move to":
            groups.append((number, [line]))
        elif groups:
            groups[-1][1].append(line)
        elif line.strip():
            raise _malformed(number, line, f"Start each file with {_HEADERS}.")
    sections = [_section(*group) for group in groups]
    if not sections:
        raise CallError(f"The patch is empty. Start each file with {_HEADERS}.")
    if sum(len(section.passages) or 1 for section in sections) > MAX_PARTS:
        raise CallError(f"The patch has more than {MAX_PARTS:,} files and passages. Send it in parts.")
    return sections


def _section(start: int, lines: list[str]) -> Section:
    verb, _, path = lines[0].removeprefix("*** ").partition(":")
    section, body = Section(Verb(verb), path.strip()), list(enumerate(lines[1:], start + 1))
    while body and not body[-1][1]:
        body.pop()
    if section.verb is Verb.UPDATE:
        if body and (move := _HEADER.match(body[0][1])):
            section.move_to, body = move[3].strip(), body[1:]
        section.passages = _passages(body)
        if not section.move_to and all(one.old == one.new for one in section.passages):
            raise _malformed(start, lines[0], "Nothing changes below it. Start lines to remove with -, to add with +.")
        return section
    for number, line in body:
        if section.verb is Verb.DELETE and line.strip():
            raise _malformed(number, line, "`*** Delete File:` takes no lines after it.")
        if section.verb is Verb.ADD and line[:1] not in ("+", "") and (number, line) != (body[-1][0], _END_OF_FILE):
            raise _malformed(number, line, "Each line of a new file starts with +.")
    section.content = "".join(f"{line[1:]}\n" for _, line in body if line != _END_OF_FILE)
    return section


def _passages(body: list[tuple[int, str]]) -> list[Passage]:
    passages: list[Passage] = []
    for index, (number, line) in enumerate(body):
        last = passages[-1] if passages and not passages[-1].at_end else None
        if line.startswith("@@"):
            if last is None or last.lines:
                passages.append(last := Passage(number))
            if (anchor := line[2:].strip()) and not _LINE_NUMBERS.match(anchor):
                last.anchors += filter(None, [anchor.removesuffix("@@").rstrip()])
        elif line.rstrip() == _END_OF_FILE and last:
            last.at_end = True
        elif line.startswith((" ", "-", "+")):
            if last is None:
                passages.append(last := Passage(number))
            last.lines.append((line[0], line[1:]))
        elif line:
            raise _malformed(number, line, "Start a line with a space to keep it, - to remove it, or + to add it.")
        elif last and last.lines and not body[index + 1][1].startswith("@@"):
            last.lines.append((" ", ""))  # a kept blank line, which models often write without its space
    return [one for one in passages if one.lines]


def _malformed(number: int, line: str, fix: str) -> CallError:
    return CallError(f"The patch is malformed at its line {number}, {line[:200]!r}. {fix}")
