"""Asks a person in place, for the commands that drive. The chat has its own input line."""

import asyncio
import os
import sys
import termios
from contextlib import suppress

from ..domain.errors import UsageError
from ..domain.records import Request, Status
from ..domain.states import RequestKind
from ..domain.text import one_line
from ..harness.api import Harness
from . import views
from .screen import Screen


class Prompts:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self.reading = False
        self.editing = False

    async def read_line(self, prompt: str) -> str | None:
        """None at the end of input. What was typed before the prompt appeared is dropped, so it decides nothing."""
        loop, fd, data = asyncio.get_running_loop(), sys.stdin.fileno(), b""
        if self._screen.outbox:
            await self._screen.outbox.drained()
        with suppress(termios.error):
            termios.tcflush(fd, termios.TCIFLUSH)
        self._screen.end_line()
        self._screen.stream(("bold", prompt))
        while not data.endswith(b"\n"):
            readable = asyncio.Event()
            loop.add_reader(fd, readable.set)
            self.reading = True
            try:
                await readable.wait()
                more = os.read(fd, 65536)
            except OSError:
                return None
            finally:
                self.reading = False
                loop.remove_reader(fd)
            if not more:
                return None
            data += more
        self._screen.line_was_ended()
        return data.decode(errors="replace").strip()

    async def decide(self, harness: Harness, request: Request) -> bool:
        """Shows an approval or a question, and records the decision. False for "later"."""
        self._screen.show([[], *views.request_lines(request), []])
        while True:
            try:
                ask = self._answer if request.kind is RequestKind.QUESTION else self._approve
                if (decided := await ask(harness, request)) is not None:
                    return decided
            except UsageError as error:
                self._screen.say(("red", str(error)))
                if (await harness.request(request.id)).state != "pending":
                    return True

    async def _answer(self, harness: Harness, request: Request) -> bool | None:
        line = await self.read_line(f"{'A number, or your' if request.options else 'Your'} answer (empty for later): ")
        if not line:
            return False
        numbered = {str(number): option for number, option in enumerate(request.options, 1)}
        await harness.answer(
            request.id, line if line in request.options else numbered.get(line, line), wait=True, follow=False
        )
        return True

    async def _approve(self, harness: Harness, request: Request) -> bool | None:
        from ..tools.rules import suggestions

        first = request.calls[0]
        editable = first.tool != "shell" and any(call.tool in ("edit_file", "write_file") for call in request.calls)
        offers = suggestions(first.args["command"]) if first.tool == "shell" else []
        choices = [
            "[y]es",
            "[n]o",
            *["[e]dit"] * editable,
            *["[s]ome"] * (len(request.calls) > 1),
            *["[a]lways"] * bool(offers),
        ]
        line = await self.read_line(f"Approve? {', '.join(choices)}, [l]ater: ")
        word, _, rest = (line or "").partition(" ")
        only = edits = None
        match word.lower().rstrip(",:"):
            case _ if line is None:
                return False
            case _ if rest and word.lower().rstrip(",:") not in ("n", "no"):
                return None  # a sentence that merely starts like a choice
            case "l" | "later":
                return False
            case "n" | "no":
                if (
                    reason := rest or await self.read_line("Why? The model will plan again (Enter for no reason): ")
                ) is None:
                    return False
                await harness.reject(request.id, reason, wait=True, follow=False)
                return True
            case "e" | "edit" if editable:
                edits = await self.edit(harness, request.id)
            case "s" | "some" if len(request.calls) > 1:
                if not (picked := await self._pick([call.title for call in request.calls], "Approve which?")):
                    return None
                only = [request.calls[index].id for index in picked]
            case "a" | "always" if offers:
                if not (
                    picked := await self._pick([label for label, _ in offers], "Always allow which, in this workspace?")
                ):
                    return None
                for rule in offers[picked[0]][1]:
                    harness.rules((await harness.status(request.thread)).workspace).add(rule)
            case "y" | "yes":
                pass
            case _:
                return None
        await harness.approve(request.id, only=only, edits=edits, wait=True, follow=False)
        return True

    async def _pick(self, labels: list[str], question: str) -> list[int]:
        self._screen.show([f"  {number}. {one_line(label)}"] for number, label in enumerate(labels, 1))
        words = (await self.read_line(f"{question} Numbers: ") or "").replace(",", " ").split()
        numbers = {str(index + 1): index for index in range(len(labels))}
        return [numbers[word] for word in words] if all(word in numbers for word in words) else []

    async def review(self, harness: Harness, thread: str) -> Status | None:
        """Shows the diffs, then asks what to keep. None for "later"."""
        status = await harness.diff(thread)
        self._screen.show([[], *views.effect_diffs(status)])
        while (line := await self.read_line("[k]eep all, [r]evert all, [c]hoose, [l]ater: ")) is not None:
            try:
                match line.lower():
                    case "k" | "keep" | "keep all":
                        return await harness.review(thread, keep_all=True)
                    case "r" | "revert" | "revert all":
                        return await harness.review(thread, revert_all=True)
                    case "c" | "choose":
                        labels = [effect.path or effect.note or effect.id for effect in status.effects]
                        if picked := await self._pick(labels, "Revert which? The others are kept."):
                            return await harness.review(thread, revert=[status.effects[index].id for index in picked])
                    case "l" | "later":
                        break
                    case _:
                        pass
            except UsageError as error:
                self._screen.say(("red", str(error)))
                if (await harness.status(thread)).pending is None:
                    break
        return None

    async def edit(self, harness: Harness, request: str, *, to_stderr: bool = False) -> dict[str, str]:
        from .editing import edit_proposal

        self.editing = True
        try:
            return await edit_proposal(harness, request, to_stderr=to_stderr)
        finally:
            self.editing = False
