"""Parses an answer's Markdown into a tree of plain elements, from which the page builds text nodes."""

from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

MAX_CHARS = 100_000
"""A longer answer is shown as it is."""
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])

Node = str | dict[str, Any]
"""Text, or `tag` and `children`, with `language`, `start`, `align` or `target` where they apply."""


def tree(text: str) -> list[Node]:
    return [{"tag": "p", "children": [text]}] if len(text) > MAX_CHARS else _nodes(_PARSER.parse(text))


def _nodes(tokens: list[Token]) -> list[Node]:
    stack: list[list[Node]] = [[]]
    for token in tokens:
        if token.hidden:  # the paragraph of a tight list's item
            continue
        if token.nesting < 0:
            stack.pop()
        elif token.nesting > 0:
            children: list[Node] = []
            # Emphasis can nest without limit, and JSON cannot.
            stack[-1] += [_element(token, children)] if len(stack) < 20 else []
            stack.append(children if len(stack) < 20 else stack[-1])
        elif token.type == "inline":
            stack[-1] += _nodes(token.children or [])
        elif token.type in ("fence", "code_block"):
            language = next(iter(token.info.split()), "")
            stack[-1].append({"tag": "pre", "children": [token.content.removesuffix("\n")], "language": language})
        elif token.type in ("softbreak", "hardbreak"):
            stack[-1].append("\n")
        else:
            stack[-1].append(_element(token, [token.content]) if token.tag else token.content)
    return stack[0]


def _element(token: Token, children: list[Node]) -> Node:
    align = str(token.attrGet("style") or "").removeprefix("text-align:")
    extra = {"start": token.attrGet("start"), "align": align, "target": token.attrGet("href") or token.attrGet("src")}
    return {"tag": token.tag, "children": children} | {
        key: value for key, value in extra.items() if value not in (None, "")
    }
