"""`interlock demo`: the real graph on real files in a temporary folder. Only the model is scripted."""

import asyncio
import os
import re
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...domain.messages import AssistantMessage, ModelCall, Prompt, Reply
from ...domain.records import Status
from ...domain.settings import load_settings
from ...domain.states import RequestKind
from ...harness.api import Harness
from ...model.scripted import ScriptedModel, call, calls, say
from ...shell.support import probe
from . import views
from .driver import Driver, Start
from .invocation import Invocation
from .screen import Screen

_TASK = "Set the timeout to 30 seconds"
_FILES = ("staging/app.conf", "prod/app.conf", "prod/db.conf", "prod/queue.conf")
_SLOW_COMMAND = """for f in app db queue; do
  [ $f = queue ] && sleep 60
  sed -i.old s/10/30/ prod/$f.conf && rm prod/$f.conf.old && echo "changed prod/$f.conf"
done"""
_CHECK = """\
timeout_of() { sed -n 's/^timeout = //p' "prod/$1.conf"; }
if [ "$(timeout_of db)" -lt "$(timeout_of app)" ]; then
  echo "FAILED: the database gives up before the app does"; exit 1
fi
echo passed
"""


def _last_result(prompt: Prompt) -> str:
    return [one.result for m in prompt.messages if isinstance(m, AssistantMessage) for one in m.calls][-1]


def _edit(folder: str, words: str) -> Reply:
    return calls(call("edit_file", path=f"{folder}/app.conf", old="timeout = 10", new="timeout = 30"), text=words)


def _draft_model(*, checks: bool) -> ScriptedModel:
    def change(name: str, old: int, new: int) -> ModelCall:
        return call("edit_file", path=f"prod/{name}.conf", old=f"timeout = {old}", new=f"timeout = {new}")

    check = [calls(call("shell", command="sh check.sh"))] * checks
    return ScriptedModel(
        calls(change("app", 10, 30), text="I will raise the app's timeout."),
        *check,
        calls(change("db", 10, 30), text="The database's timeout has to follow."),
        *check,
        say(f"Both timeouts are 30{', and the check passes' * checks}."),
        # Only after a rejection.
        calls(change("app", 30, 10), change("db", 30, 10), text="A script has no other plan, so I take both back."),
        say("The draft is empty again."),
    )


def _approval_model() -> ScriptedModel:
    def finish(prompt: Prompt) -> Reply:
        return say("I left the files as they were." if _last_result(prompt).startswith("[") else "The edit is applied.")

    def second_plan(prompt: Prompt) -> Reply:
        return (
            _edit("staging", "Understood: staging instead.")
            if _last_result(prompt).startswith("[rejected]")
            else finish(prompt)
        )

    return ScriptedModel(
        calls(call("search", pattern="timeout")), _edit("prod", "I will change prod."), second_plan, finish
    )


def _stop_model() -> ScriptedModel:
    def recount(prompt: Prompt) -> Reply:
        heard = [m.text for m in prompt.messages[-3:-1] if not isinstance(m, AssistantMessage)]
        return say("\n".join(["This is what I was told:", _last_result(prompt), *heard]))

    return ScriptedModel(calls(call("shell", command=_SLOW_COMMAND), text="I will change all three files."), recount)


class _Demo:
    def __init__(self, invocation: Invocation, folder: Path) -> None:
        quiet = Screen(None)
        self._screen = quiet if invocation.as_json else invocation.out
        self._asks = invocation.interactive
        self._invocation = replace(invocation, as_json=False, out=self._screen, err=self._screen)
        self._workspace = folder / "shop"
        environment = {
            name: value
            for name, value in os.environ.items()
            if name == "INTERLOCK_BWRAP" or not name.startswith(("INTERLOCK_", "OPENAI_", "ANTHROPIC_"))
        }
        self._settings = load_settings(environment, home=folder / "state", read_file=False)
        self._reset()

    def _reset(self) -> None:
        for name in _FILES:
            (self._workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (self._workspace / name).write_text(f"name = {Path(name).stem}\ntimeout = 10\nretries = 3\n")
        (self._workspace / "check.sh").write_text(_CHECK)

    def _tell(self, words: str) -> None:
        self._screen.show([[], [("bold magenta", f"== {words}")]])

    def _files(self) -> None:
        found = {name: re.findall(r"timeout *= *(\S+)", (self._workspace / name).read_text()) for name in _FILES}
        self._screen.say(("magenta", "Timeouts on disk: " + ", ".join(f"{n} {' '.join(v)}" for n, v in found.items())))

    async def _drive(self, model: ScriptedModel, start: Start, approve: str | None = None) -> Status:
        """Each call is a new harness, with nothing but the store to go on, as a new process would be."""
        driver = Driver(self._invocation, hints=False)
        harness = Harness(
            self._workspace, model=model, approve=approve, settings=self._settings, on_event=driver.on_event
        )
        return (await driver.run(partial(start, follow=False), harness, offers_pending=True))[1]

    async def draft(self) -> None:
        self._tell(f'Part 1. The task, under --approve draft: "{_TASK}". It is done in private, and approved once.')
        if fault := probe(self._settings.home, self._workspace, self._settings.command_environment).draft:
            self._tell(f"Here only edits can be drafted, so the model leaves out its checks. {fault}")
        model = _draft_model(checks=not fault)
        status = await self._drive(model, partial(Harness.run, task=_TASK, thread="draft"), "draft")
        if not self._asks and (pending := status.pending):
            self._files()
            self._tell("Approving it.")
            await self._drive(model, partial(Harness.approve, request=pending.id))
        self._files()

    async def approval(self) -> Status:
        model = _approval_model()
        self._reset()
        self._tell("Part 2. The same task under --approve ask, where each edit waits for you.")
        if self._asks:
            self._tell("Try this: reject the first proposal with n and a reason, then leave the second with l.")
        status = await self._drive(model, partial(Harness.run, task=_TASK, thread="edit"))
        if not self._asks and (first := status.pending):
            reason = "staging first, not prod"
            self._tell(f'Rejecting it: "{reason}".')
            status = await self._drive(model, partial(Harness.reject, request=first.id, reason=reason))
        if pending := status.pending:
            self._files()
            self._tell(
                "Leaving. The request waits in the store. A new harness resumes the thread, as you would tomorrow."
            )
            status = await self._drive(model, partial(Harness.resume, thread="edit"))
            if not self._asks:
                self._tell("Approving it.")
                status = await self._drive(model, partial(Harness.approve, request=pending.id))
        self._files()
        return status

    async def stop(self) -> Status:
        model = _stop_model()
        self._reset()
        self._tell(
            "Part 3. The same task under --approve all. The model picks the wrong folder, and a command starts on it."
        )
        pressing: list[asyncio.Task[None]] = []

        async def start(harness: Harness, **how: Any) -> Status:
            started = await harness.run(_TASK, thread="stop", **how)
            pressing.append(asyncio.create_task(self._press_stop(harness)))
            return started

        status = await self._drive(model, start, "all")
        await asyncio.gather(*pressing)
        if not self._asks and status.pending and status.pending.kind is RequestKind.REVIEW:
            self._files()
            self._tell("Reverting all.")
            async with Harness(self._workspace, settings=self._settings) as harness:
                self._screen.show(views.effect_lines((await harness.review("stop", revert_all=True)).effects))
        self._files()
        if not status.calls:
            return status
        self._tell("In the next run, the model knows what really happened.")
        return await self._drive(model, partial(Harness.run, task="What happened?", thread="stop"))

    async def _press_stop(self, harness: Harness) -> None:
        second = self._workspace / "prod/db.conf"
        while harness.owned and ("30" not in second.read_text() or second.with_suffix(".conf.old").exists()):
            await asyncio.sleep(0.05)
        await asyncio.sleep(0.2)
        if harness.owned and self._asks:
            self._tell("Two files have changed, and the third is next. Press Ctrl+C, or wait 10 seconds.")
            await asyncio.wait([asyncio.ensure_future(harness.finished("stop"))], timeout=10)
        if harness.owned:
            self._tell("Pressing Stop.")
            await harness.cancel("stop", reason="wrong folder", follow=False)


async def play(invocation: Invocation) -> int:
    with tempfile.TemporaryDirectory(prefix="interlock-demo-") as folder:
        demo = _Demo(invocation, Path(folder).resolve())
        notice = "This demo's model is scripted, so it needs no key. The files, the processes and the graph are real."
        (invocation.err if invocation.as_json else invocation.out).say(("magenta", notice))
        await demo.draft()
        await demo.approval()
        status = await demo.stop()
    goodbye = "The demo's folder is deleted. To use a real model, start with: interlock doctor"
    invocation.report(status, [[], [("magenta", goodbye)]])
    return 0
