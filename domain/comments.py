"""A person's comments on the lines of a proposal: how they are typed, follow a change, and are put to the model."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from .diffs import Block, blocks_of, parse_diff
from .names import quoted, unquoted

FORMS = "PATH:LINE: TEXT, PATH:FIRST-LAST: TEXT, PATH:-LINE: TEXT for a removed line, or PATH: TEXT for a whole file"
LINES = r"(-?)([0-9]{1,9})(?:-([0-9]{1,9}))?"
_PLACE_END = re.compile(rf":(?:{LINES}:|(?!-?[0-9]))")
_LONGEST_PATH = 5000


@dataclass(frozen=True)
class Comment:
    """Words about some lines of a proposed file, or about all of it."""

    path: str
    text: str
    first: int | None = None
    """Counted from 1 in the proposed file. None for the whole file."""
    last: int | None = None
    removed: bool = False
    """The lines are counted in the file as it was before the proposal."""
    call: str | None = field(default=None, compare=False)
    """Where several calls edit the file, the one in whose diff the lines were counted. By default, the last."""
    quote: str = field(default="", compare=False)
    """The numbered lines as they read when the comment was made. Interlock fills it in, except for a secret file."""
    outdated: bool = field(default=False, compare=False)
    """The lines have changed since. `first` and `last` give what stands in their place."""

    @property
    def place(self) -> str:
        """As it is typed."""
        span = f":{'-' * self.removed}{self.first}" + f"-{self.last}" * (self.last not in (None, self.first))
        return quoted(self.path) + span * (self.first is not None)


def readings(typed: str) -> Iterator[Comment]:
    """Each way to read a typed comment, since both a path and a text may hold colons."""
    for colon in re.finditer(":", typed[:_LONGEST_PATH]):
        if found := _PLACE_END.match(typed, colon.start()):
            sign, first, last = found.groups()
            span = (int(first), int(last or first)) if first else (None, None)
            yield Comment(typed[: found.start()], typed[found.end() :].strip(), *span, removed=bool(sign))


def moved(comments: Sequence[Comment], diff: str, *, old_side: bool = False) -> tuple[Comment, ...]:
    """The comments at their places after this diff of the proposed files, or with `old_side` of their originals."""
    files = {unquoted(file.old_path or file.path): file for file in parse_diff(diff).files} if comments else {}

    def move(comment: Comment) -> Comment:
        if (file := files.get(comment.path)) is None or (old_side and not comment.removed):
            return comment
        comment = replace(comment, path=unquoted(file.path))
        if comment.first is None or comment.last is None:
            return replace(comment, outdated=True)
        if comment.removed and not old_side:
            return comment
        blocks, start, end = (
            [block for hunk in file.hunks for block in blocks_of(hunk)],
            comment.first - 1,
            comment.last,
        )
        outdated = comment.outdated or any(block.start < end and start < block.end for block in blocks)
        first = _span_after(start, blocks)[0] + 1
        return replace(comment, first=first, last=max(first, _span_after(end - 1, blocks)[1]), outdated=outdated)

    return tuple(map(move, comments))


def _span_after(index: int, blocks: Sequence[Block]) -> tuple[int, int]:
    """Where the line at this index is after the blocks, or the lines that have replaced it."""
    shift = 0
    for block in blocks:
        if index < block.start:
            break
        if index < block.end:
            return block.new_start, block.new_end
        shift = block.new_end - block.end
    return index + shift, index + shift + 1


def for_model(comments: Sequence[Comment]) -> str:
    parts = ["The user commented on your proposal. Act on each comment, or answer it. Line numbers are the proposal's."]
    for comment in comments:
        aside = " (numbered as in the file before your change)" * comment.removed
        aside += " (changed since the comment was made)" * comment.outdated
        parts.append(f"{comment.place}{aside}\n{comment.quote}Comment: {comment.text}")
    return "\n\n".join(parts)
