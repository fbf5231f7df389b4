"""Text that arrives in pieces. Each part is finished once, so the cost grows only with the text's length."""

import re
import textwrap
from collections import deque
from collections.abc import Iterator

from ....domain.text import output
from ...present.words import counted
from ..screen import Line

_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})\s*([\w+#-]*)")
_ITEM = re.compile(r"([-*+]|\d+[.)]) ")
_TABLE_RULE = re.compile(r"[\s|:]*-[\s|:-]*")
_SKIPPED = re.compile(r"^\[\.\.\. [\d,]+ bytes left out \.\.\.\]$", re.MULTILINE)
"""Stands in the live output for what came too fast, whose lines are not counted."""
_BLOCK_LINES, _LIST_LINES = 80, 12
_PREVIEW_CHARS = 2000
_HEAD, _TAIL, _LINE_CHARS = 12, 8, 400


class Answer:
    """The model's Markdown, cut into blocks. With no width, its lines pass as they were written."""

    def __init__(self) -> None:
        self._partial: list[str] = []
        self._block: list[str] = []
        self._fence = self._language = ""
        self._gap = True
        self.begun = False

    def feed(self, text: str, width: int | None) -> Iterator[Line]:
        self.begun = True
        *whole, rest = text.split("\n")
        for end in whole:
            line, self._partial = "".join([*self._partial, end]).removesuffix("\r"), []
            yield from self._take(line, width) if width else [[line]]
        if rest:
            self._partial.append(rest)

    def finish(self, width: int | None) -> Iterator[Line]:
        if self._partial:
            yield from self.feed("\n", width)
        yield from self._close(width or 0)

    def unfinished(self, width: int) -> list[Line]:
        partial = "".join(self._partial[-_PREVIEW_CHARS:])[-_PREVIEW_CHARS:]
        lines = [*self._block[-20:], *([partial] if partial and not _FENCE.match(partial) else [])]
        while sum(map(len, lines)) > 2 * _PREVIEW_CHARS:
            del lines[0]
        return self._formatted(lines, width)

    def _take(self, line: str, width: int) -> Iterator[Line]:
        if self._fence and line.strip().startswith(self._fence) and not line.strip().strip(self._fence[0]):
            yield from self._close(width)
            self._fence, self._gap = "", True
        elif not self._fence and ((opening := _FENCE.match(line)) or not line.strip()):
            yield from self._close(width)
            self._gap = True
            self._fence, self._language = opening.groups() if opening else ("", "")
        else:
            block = self._block
            if len(block) >= (_LIST_LINES if not self._fence and _ITEM.match(line) else _BLOCK_LINES):
                yield from self._close(width)
                self._block = block[:2] if not self._fence and _TABLE_RULE.fullmatch(block[1]) else []
            self._block.append(line)

    def _close(self, width: int) -> Iterator[Line]:
        block, self._block = self._block, []
        if block:
            yield from self._formatted(block, width)
            self._gap = False

    def _formatted(self, block: list[str], width: int) -> list[Line]:
        if not block:
            return []
        from .markdown import code, markdown

        gap: list[Line] = [[]] if self._gap else []
        if self._fence:
            return gap + code(block, self._language)
        source = textwrap.dedent("\n".join(block))
        indent = " " * min(len(block[0]) - len(source.partition("\n")[0]), 8)
        return gap + [[indent, *line] for line in markdown(source, width - len(indent))]


class Output:
    """A command's first lines as they come, and its last ones when it ends."""

    def __init__(self) -> None:
        self._partial = ""
        self._count = 0
        self._skipped = False
        self._tail: deque[str] = deque(maxlen=_TAIL)

    def feed(self, text: str) -> list[Line]:
        *whole, rest = (self._partial + text).split("\n")
        self._partial = rest[rest.rfind("\r", 0, -1) + 1 :][: _LINE_CHARS + 1]
        head = whole[: max(_HEAD - self._count, 0)]
        self._count += len(whole)
        self._skipped = self._skipped or bool(_SKIPPED.search(text))
        self._tail.extend(whole[len(head) :][-_TAIL:])
        return [*map(_quoted, head)]

    def finish(self) -> list[Line]:
        return [*(self.feed("\n") if self._partial else ()), *self.unfinished()]

    def unfinished(self) -> list[Line]:
        left_out = self._count - _HEAD - _TAIL
        lines = "more lines" if self._skipped else counted(left_out, "line")
        gap: list[Line] = [[("dim", f"  │ … {lines} not shown; /output shows all")]] if left_out > 0 else []
        return [*gap, *map(_quoted, [*self._tail, *filter(None, [self._partial])])]


def _quoted(line: str) -> Line:
    last = line.rstrip("\r").rpartition("\r")[2]  # a progress bar shows only where it got to
    return [("dim", f"  │ {output(last[:_LINE_CHARS]).expandtabs()}{'…' if len(last) > _LINE_CHARS else ''}")]
