"""Asks a person in place, for the commands that drive. The chat has its own input line."""

import asyncio
import os
import sys
from select import select

from ...domain.errors import UsageError
from ...domain.records import Request, Status
from ...domain.states import RequestKind
from ...harness.api import Harness
from ..present.actions import answer_in
from . import views
from .choices import Approval, Choice, Chosen, Menu, Review
from .editing import edit_proposal
from .going_back import Turn
from .screen import Screen


class Prompts:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self.reading = False
        self.request: Request | None = None
        """The one that was asked about last, as it stood then."""

    async def read_line(self, prompt: str, *, escapes: bool = False) -> str | None:
        """None at the end of input, or with `escapes` at Esc. What was typed before the prompt appeared is dropped.

        Lines that arrive together were pasted, and are one entry: none of them is a choice, or is left for the shell.
        """
        from .typed_line import ESC, TypedLine, key_by_key

        fd, line = sys.stdin.fileno(), TypedLine()
        await self._screen.drained()
        with key_by_key(fd):
            self._screen.end_line()
            self._screen.stream(("bold", prompt))
            while not line.ended or select([fd], [], [], 0)[0]:
                if not (data := await self._read(fd)) or (escapes and data == ESC.encode()):
                    return None
                self._screen.write(line.feed(data))
                if line.end_of_input:
                    return None
        self._screen.line_was_ended()
        return line.text.strip()

    async def _read(self, fd: int) -> bytes:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(fd, readable.set)
        self.reading = True
        try:
            await readable.wait()
            return os.read(fd, 65536)
        except OSError:
            return b""
        finally:
            self.reading = False
            loop.remove_reader(fd)

    async def decide(self, harness: Harness, request: Request) -> bool:
        """Shows an approval or a question, and records the decision. False for "later"."""
        shown, self.request = self.request, request
        if shown and shown.id == request.id and shown.stale != request.stale:
            self._screen.show(views.stale_lines(request) or [["No longer stale: the files match the preview."]])
        else:
            self._screen.show(
                [
                    [],
                    *views.request_lines(request, ids=False),
                    *([] if any(call.diff for call in request.calls) else [[]]),
                ]
            )
        approval = None
        while True:
            try:
                if request.kind is RequestKind.QUESTION:
                    return await self._answer(harness, request)
                status = await harness.status(request.thread)
                approval = approval or Approval(harness, request, status.workspace, mode=status.mode)
                return await self._approve(harness, approval)
            except UsageError as error:
                self._screen.show(
                    [*(approval.pick.lines() if approval and approval.pick else ()), [("red", str(error))]]
                )
                if (await harness.request(request.id)).state != "pending":
                    return True

    async def _answer(self, harness: Harness, request: Request) -> bool:
        line = await self.read_line(f"{'A number, or your' if request.options else 'Your'} answer (empty for later): ")
        if line:
            await harness.answer(request.id, answer_in(line, request.options), wait=True, follow=False)
        return bool(line)

    async def _approve(self, harness: Harness, approval: Approval) -> bool:
        choice, _, reason = chosen = await self._choose(approval)
        if choice is Choice.NO:
            reason = reason or await self.read_line("Why? The model will plan again (Enter for no reason): ")
            if reason is not None:
                await approval.reject(reason)
            return reason is not None
        if choice is not Choice.LATER:
            edits = await edit_proposal(harness, approval.request.id) if choice is Choice.EDIT else None
            self._screen.show(await approval.approve(chosen, edits))
        return choice is not Choice.LATER

    async def review(self, harness: Harness, thread: str) -> Status | None:
        """Shows the diffs, then asks what to keep. None for "later"."""
        status = await harness.diff(thread)
        self._screen.show([[], *views.effect_diffs(status)])
        review = Review(harness, status)
        while (chosen := await self._choose(review)).choice is not Choice.LATER:
            try:
                return await review.decide(chosen.choice, chosen.picked)
            except UsageError as error:
                self._screen.say(("red", str(error)))
                if (await harness.status(thread)).pending is None:
                    break
        return None

    async def follow(self, turn: Turn) -> list[Status]:
        """Shows each turn and asks its question, until none is left. Returns the outcomes. An empty line is a no."""
        outcomes: list[Status] = []
        while True:
            self._screen.show(turn.lines)
            outcomes += [turn.status] if turn.status else []
            action = None
            while turn.answers and action is None:
                line = await self.read_line(f"{turn.prompt} {', '.join(turn.hints)}: ")
                try:
                    action = turn.action_for(line or "no")
                except UsageError as error:
                    self._screen.say(("red", str(error)))
            if action is None:
                return outcomes
            turn = await action()

    async def _choose(self, menu: Menu) -> Chosen:
        """Asks until a choice is complete. Esc leaves a list. So does the end of input, or else it means "later"."""
        while True:
            line = await self.read_line(f"{menu.prompt} {', '.join(menu.hints)}: ", escapes=bool(menu.pick))
            try:
                if line is None and not menu.pick:
                    return Chosen(Choice.LATER)
                if line is None:
                    menu.close_pick()
                elif not (menu.pick or menu.understands(line)) and menu.offer_as_reason(line):
                    continue
                elif (line or menu.pick) and (chosen := menu.read(line)):
                    return chosen
                self._screen.show(menu.pick.lines() if menu.pick else ())
            except UsageError as error:
                self._screen.say(("red", str(error)))
