"""Turns Markdown into styled lines. A `Screen` prints them, so nothing that the model wrote acts on the terminal."""

import io
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Heading, Markdown, MarkdownElement, TableElement
from rich.segment import Segment
from rich.syntax import Syntax
from rich.table import Table
from rich.theme import Theme

from ....domain.text import prose
from ..screen import Line, Span, plain_text, rich_text

_FORMATTED_CHARS = 20_000
"""A block longer than this is shown as it was written."""
_THEME = {"markdown.code": "cyan", "markdown.block_quote": "italic", "markdown.h1": "bold underline"}
_CONSOLE = Console(file=io.StringIO(), theme=Theme(_THEME), width=80, height=25, legacy_windows=False)
# Each rule that is turned off would make some of the text vanish.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable(["reference", "image"])


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for part in super().__rich_console__(console, options):
            for column in part.columns if isinstance(part, Table) else ():
                column.overflow = "fold"
            yield part


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "heading_open": _Heading,
        "table_open": _Table,
    }

    def __init__(self, source: str) -> None:
        super().__init__("", code_theme="ansi_dark", hyperlinks=False)
        self.parsed = _PARSER.parse(source)
        for token in (child for parent in self.parsed for child in parent.children or ()):
            token.type = "hardbreak" if token.type == "softbreak" else token.type


def _line(segments: Iterable[Segment]) -> list[Span]:
    spans = [(str(style.update_link(None)) if style else "none", text) for text, style, _ in segments]
    while spans and not spans[-1][1].strip():
        spans.pop()
    return [*spans[:-1], *((style, text.rstrip()) for style, text in spans[-1:])]


def _letters(text: str) -> int:
    return sum(map(str.isalpha, text))


def markdown(source: str, width: int) -> list[Line]:
    source = prose(source)
    if len(source) <= _FORMATTED_CHARS:
        rows = _CONSOLE.render_lines(_Markdown(source), _CONSOLE.options.update(width=max(width, 8)), pad=False)
        lines: list[Line] = [line for row in rows if (line := _line(row))]
        if sum(_letters(plain_text(line)) for line in lines) >= _letters(source):
            return lines
    return [[line] for line in source.split("\n")]


def code(source: Sequence[str], language: str) -> list[Line]:
    """Neither wrapped nor padded, so that it can be copied from the screen."""
    text = prose("\n".join(source))
    if len(text) > _FORMATTED_CHARS:
        return [[line] for line in text.split("\n")]
    coloured = Syntax("", language or "text", theme="ansi_dark", tab_size=0).highlight(text)
    return [_line(row.render(_CONSOLE)) for row in list(coloured.split("\n", allow_blank=True))[: len(source)]]


def wrapped(line: Line, width: int) -> Iterator[Line]:
    """Breaks between words, and indents what follows."""
    text = rich_text(line)
    if "\n" not in text.plain and text.cell_len <= width:
        yield line
        return
    indent = min(len(text.plain) - len(text.plain.lstrip(" ")) + 2, 6)
    for number, row in enumerate(text.wrap(_CONSOLE, max(width - indent, 8), overflow="fold")):
        yield [" " * indent if number else "", *_line(row.render(_CONSOLE))]
