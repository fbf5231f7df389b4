"""A diff with its line numbers and each comment beside its place, and the words around comments and revisions."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...domain.comments import Comment
from ...domain.diffs import FileDiff, Hunk, parse_diff, size_of
from ...domain.names import unquoted
from ...domain.records import Revision
from .words import counted


class NumberedLine(NamedTuple):
    number: int | None
    """In the proposed file. For a removed line it is in the old file, and negative."""
    text: str
    comments: Sequence[Comment] = ()
    """Those that end on it."""


def numbered(file: FileDiff, comments: Sequence[Comment]) -> Iterator[NumberedLine]:
    """The lines of a file's hunks. A comment whose lines they do not show is left out."""
    ending: dict[int | None, list[Comment]] = {}
    paths = unquoted(file.path), unquoted(file.old_path)
    for one in comments:
        if one.last and one.path in paths:
            ending.setdefault(-one.last if one.removed else one.last, []).append(one)
    for hunk in file.hunks:
        yield NumberedLine(None, hunk.header)
        yield from (NumberedLine(number, text, ending.get(number, ())) for number, text in _numbers(hunk))


def _numbers(hunk: Hunk) -> Iterator[tuple[int | None, str]]:
    old, new = hunk.old_start, hunk.new_start
    for line in hunk.lines:
        yield {" ": new, "+": new, "-": -old}.get(line[0]), line
        old, new = old + (line[0] in " -"), new + (line[0] in " +")


def revision_words(since: Revision) -> str:
    size = size_of(parse_diff(since.diff))
    if not since.diff:
        return "Nothing has changed since your last review."
    return f"Since your last review: {counted(size.files, 'file')}, +{size.added:,} -{size.removed:,}."


def waiting_words(comments: Sequence[Comment]) -> str:
    return f"{counted(len(comments), 'comment')} will go to the model with your decision."


def fate_words(comment: Comment) -> str:
    """What has become of the lines of a comment that was sent."""
    if comment.removed:
        return ""
    return "changed since" if comment.outdated else "unchanged"
