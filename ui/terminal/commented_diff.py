"""Numbered diffs with their comments, as styled lines."""

from collections.abc import Iterator, Sequence

from ...domain.comments import Comment
from ...domain.diffs import Diff, parse_diff
from ...domain.records import Request, Revision
from ...domain.text import one_line, visible
from ..present.comments import fate_words, numbered, revision_words, waiting_words
from .screen import Line

_SIGN_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_GUTTER = 5


def comment_lines(comment: Comment, lead: str = "", *, sent: bool = False) -> Iterator[Line]:
    fate = fate_words(comment) if sent or comment.outdated else ""
    first, *rest = visible(comment.text).split("\n")
    yield [("dim", lead), ("bold magenta", one_line(comment.place)), ("dim", f" ({fate})" * bool(fate)), f": {first}"]
    yield from ([" " * (len(lead) + 2), line] for line in rest)


def numbered_lines(diff: Diff, comments: Sequence[Comment], shown: set[Comment] | None = None) -> Iterator[Line]:
    """With `shown`, the comments are ones that were sent, and it collects those that have found their line."""
    for file in diff.files:
        yield from ([("bold", visible(line))] for line in file.header)
        for number, text, its in numbered(file, comments):
            gutter = "" if text[0] == "@" else f"{number or '':>{_GUTTER}} "
            yield [("dim", gutter), (_SIGN_STYLES.get(text[0], "none"), visible(text))]
            for comment in its:
                yield from comment_lines(comment, f"{'└':>{_GUTTER}} ", sent=shown is not None)
            if shown is not None:
                shown.update(its)


def revision_lines(since: Revision) -> Iterator[Line]:
    """What has changed since the last review, and then the comments that are not about those lines."""
    shown: set[Comment] = set()
    yield [("bold", revision_words(since))]
    if since.diff:
        yield from numbered_lines(parse_diff(since.diff), [one for one in since.comments if not one.removed], shown)
    if others := [one for one in since.comments if one not in shown]:
        yield from ([], [("bold", "Your other comments:" if shown else "Your comments:")])
    for comment in others:
        yield from ([("dim", visible(line))] for line in comment.quote.split("\n")[:-1])
        yield from comment_lines(comment, f"{'└':>{_GUTTER}} ", sent=True)


def waiting_lines(comments: Sequence[Comment]) -> Iterator[Line]:
    if comments:
        yield [("magenta", waiting_words(comments))]
    for number, comment in enumerate(comments, 1):
        yield from comment_lines(comment, f"  {number}. ")


def review_lines(request: Request, how: str) -> Iterator[Line]:
    """What an approval says of the review so far. `how` names the way to see only what has changed."""
    if since := request.since:
        yield [("cyan", revision_words(since)), ("dim", f" {how}" * bool(since.diff or since.comments))]
    yield from waiting_lines(request.comments)
