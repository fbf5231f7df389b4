"""Takes a person's comments at an approval. Each is saved on the request at once, so that none can be lost."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ...domain.comments import LINES, Comment, readings
from ...domain.diffs import parse_diff, parts_in
from ...domain.errors import SpentError, UsageError
from ...domain.records import ProposedHunk, Request
from ...domain.text import one_line
from ...harness.api import Harness
from ..present.diffs import judged_hunk
from .commented_diff import numbered_lines, waiting_lines
from .dialog import Action, Dialog, leads_to
from .screen import Line

_KEY = re.compile(r"(?:c|comment)\s+(.+)", re.IGNORECASE | re.DOTALL)
_ON_LINES = re.compile(rf"{LINES}:(.*)", re.DOTALL)
_DROP = re.compile(r"d(?:rop)?\s*([0-9]{1,9})", re.IGNORECASE)

Back = Callable[[], Dialog]


def comment_in(text: str) -> str | None:
    """What follows the key `c`. None if the line does not start with it."""
    return found[1] if (found := _KEY.fullmatch(text.strip())) else None


class Commenter:
    def __init__(self, harness: Harness, request: Request) -> None:
        self._harness, self._request = harness, request
        self._calls = {hunk.id: call.id for call in request.calls for hunk in call.hunks}
        self.saved: Sequence[Comment] = request.comments

    def hunk_lines(self, hunk: ProposedHunk) -> list[Line]:
        return list(numbered_lines(judged_hunk(hunk), self.saved))

    def ask(self, back: Back, hunk: ProposedHunk | None = None, shown: Sequence[ProposedHunk] = ()) -> Dialog:
        """Asks for one comment: on the `hunk` of a walk, or else anywhere. A path alone shows its numbered diff."""
        hunks = [one for call in self._request.calls for one in call.hunks]
        shown = shown or (hunks if len({one.path for one in hunks}) == 1 and not hunk else ())

        def read(text: str) -> Action:
            if text.lower() in ("", "b", "back"):
                return leads_to(back)
            if (number := _DROP.fullmatch(text)) and self.saved:
                return partial(self._drop, int(number[1]), back)
            if not hunk and (named := [one for one in hunks if one.path == text.removeprefix("./")]):
                return leads_to(lambda: self.ask(back, shown=named))
            return partial(self.save, text, back, hunk or (shown[-1] if shown and _ON_LINES.match(text) else None))

        forms = ["PATH:LINE: text", "PATH for its line numbers"]
        forms = ["text", "LINE: text"] if hunk else ["LINE: text", "FIRST-LAST: text"] if shown else forms
        lines = [*(line for one in shown for line in self.hunk_lines(one)), *waiting_lines(self.saved)]
        hints = [*forms, *["[d]rop N"] * bool(self.saved), "[b]ack"]
        return Dialog(lines, "Comment?", hints, words=read, request=self._request, back=back(), wraps=False)

    async def save(self, typed: str, back: Back, hunk: ProposedHunk | None = None) -> Dialog:
        """If its place is refused, the words are kept and another place is asked for."""
        comment = self._on(hunk, typed) if hunk else typed
        try:
            self.saved = (await self._harness.comment(self._request.id, comment)).comments
        except SpentError:
            raise
        except UsageError as error:
            ways = [comment] if isinstance(comment, Comment) else sorted(readings(typed), key=lambda one: not one.first)
            if not (words := ways[0].text if ways else typed):
                raise
            paths = {one.path for call in self._request.calls for one in call.hunks}
            path = next((one.path for one in ways if one.path in paths and not hunk), None)
            return self._ask_for_place(str(error), words, back, hunk, path)
        return self._after(back)

    def _ask_for_place(self, why: str, words: str, back: Back, hunk: ProposedHunk | None, path: str | None) -> Dialog:
        """A line alone counts in the `hunk`'s file, or in `path`."""

        def read(text: str) -> Action:
            if text.lower() in ("b", "back"):
                return leads_to(back)
            if again := comment_in(text):
                return partial(self.save, again, back, hunk)
            typed = f"{text.removesuffix(':')}: {words}" if text else words
            return partial(self.save, f"{path}:{typed}" if path and _ON_LINES.match(typed) else typed, back, hunk)

        lines: list[Line] = [[("red", one_line(why))], [("dim", "Your words are kept: "), one_line(words, 200)]]
        hints = [*["LINE"] * bool(hunk or path), *["PATH:LINE"] * (not hunk), "[b]ack, without it"]
        return Dialog(lines, "Where does it belong?", hints, words=read, request=self._request, back=back())

    async def _drop(self, number: int, back: Back) -> Dialog:
        if not 1 <= number <= len(self.saved):
            raise UsageError(f"There is no comment {number}. Give a number from 1 to {len(self.saved)}.")
        self.saved = (await self._harness.comment(self._request.id, self.saved[number - 1], remove=True)).comments
        return self._after(back)

    def _after(self, back: Back) -> Dialog:
        return replace(back(), lines=list(waiting_lines(self.saved)) or [[("dim", "No comment is left.")]], wraps=True)

    def _on(self, hunk: ProposedHunk, typed: str) -> Comment:
        """Without line numbers, it is about the lines that the hunk changes."""
        comment = Comment(hunk.path, typed, call=self._calls[hunk.id])
        if found := _ON_LINES.match(typed):
            sign, first, last, text = found.groups()
            return replace(comment, text=text.strip(), first=int(first), last=int(last or first), removed=bool(sign))
        blocks = next(parts_in(parse_diff(hunk.diff).files[0])).blocks
        if added := [block for block in blocks if block.new_end > block.new_start]:
            return replace(comment, first=added[0].new_start + 1, last=added[-1].new_end)
        return replace(comment, first=blocks[0].start + 1, last=blocks[-1].end, removed=True) if blocks else comment
