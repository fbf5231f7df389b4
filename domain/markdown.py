"""Keeps other people's text from acting as Markdown, or from hiding part of itself, in editors and interrupts."""

import re
from collections.abc import Sequence

from . import text as plain
from .checks import Check, evidence_of
from .records import Request
from .text import one_line, visible

_MARKUP = re.compile(r"[\\`*\[\]<>&~|#$]|(?<![^\W_])_|_(?![^\W_])")
_FENCE_LINE = re.compile(r"^ {0,3}(`{3,}(?!.*`)|~{3,})(.*)$", re.MULTILINE)


def escaped(text: str) -> str:
    """Escapes a sentence."""
    return _MARKUP.sub(r"\\\g<0>", visible(" ".join(text.split())))


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def code(text: str) -> str:
    """Inline code, for a path or a command."""
    text = visible(text).replace("\n", "\\n")
    ticks = "`" * (_longest_ticks(text) + 1)
    pad = " " if len(ticks) > 1 else ""
    return f"{ticks}{pad}{text}{pad}{ticks}"


def label(text: str) -> str:
    """For a title, which some editors render and others show as it is."""
    return code(text) if _MARKUP.search(text) or not text.isprintable() else text


def fence_for(text: str) -> str:
    return "`" * max(3, _longest_ticks(text) + 1)


def fenced(text: str, language: str = "") -> str:
    fence, body = fence_for(text), visible(text).removesuffix("\n")
    return f"{fence}{language}\n{body}\n{fence}"


def output(text: str) -> str:
    """For what a command prints. Its colours are dropped, and a progress bar's updates become lines."""
    return fenced(plain.output(text))


def fence_closer(text: str) -> str:
    """Ends the code block that a reply has left open, which would turn the fences after it inside out."""
    opened = ""
    for fence, rest in _FENCE_LINE.findall(text):
        if not opened:
            opened = fence
        elif fence.startswith(opened) and not rest.strip():
            opened = ""
    return opened and f"\n{opened}"


def check_list(checks: Sequence[Check]) -> str:
    evidence = evidence_of(checks)
    rows = [f"- {code(one_line(row.command, 200))}: {escaped(row.verdict)}" for row in evidence.rows]
    return "\n\n".join(filter(None, [f"**{escaped(evidence.headline)}**", "\n".join(rows), evidence.folded_line]))


def draft_summary(request: Request) -> str:
    """What comes before a draft's diff: its checks, and the model's answer."""
    answer = request.answer and f"The model's answer:\n{fenced(request.answer, 'text')}"
    return "\n\n".join(filter(None, [check_list(request.checks), answer]))
