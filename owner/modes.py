"""Chooses a new thread's mode, and switches a thread's mode."""

import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..domain.errors import UsageError
from ..domain.options import Program
from ..domain.plain import stamp
from ..domain.records import Status, Thread
from ..domain.states import SWITCHABLE_MODES, ApproveMode
from ..domain.tasks import start_thread
from ..ledger import lifecycle, runs, threads
from ..ledger.store import Tx
from . import drafts
from .controls import Controls

_PROBE_AGAIN_S = 30.0
"""The page asks for the default every few seconds, and a probe that fails starts two processes."""


class Default(NamedTuple):
    mode: ApproveMode
    why: str = ""
    """Empty if it is a person's default, `draft`."""


async def default(controls: Controls, workspace: str, *, for_person: bool) -> Default:
    """The mode that work is done in: a flag's, else the settings', else `draft` for a person where it works.

    The flags `plan` and `all` do not count. This is the mode that follows them.
    """
    settings, flags = controls.settings, controls.config.flags
    if flags.approve and flags.approve not in (ApproveMode.PLAN, ApproveMode.ALL):
        return Default(flags.approve, "--approve chose it.")
    if settings.defaults.approve:
        return Default(settings.defaults.approve, f"It is set in {settings.config_file}.")
    if not for_person:
        return Default(ApproveMode.ASK, "It is the default without a terminal.")
    if flags.read_only:
        return Default(ApproveMode.ASK, "--read-only leaves nothing to draft.")
    if fault := await _draft_fault(controls, workspace):
        return Default(ApproveMode.ASK, f"Commands cannot run in a draft here. {fault}")
    return Default(ApproveMode.DRAFT)


async def _draft_fault(controls: Controls, workspace: str) -> str | None:
    from ..shell.support import probe

    known, settings = controls.draft_faults.get(workspace), controls.settings
    if known and time.monotonic() - known[0] < _PROBE_AGAIN_S:
        return known[1]
    if fault := (await start_thread(lambda: probe(settings.home, Path(workspace), settings.command_environment))).draft:
        controls.draft_faults[workspace] = time.monotonic(), fault
    return fault


async def why_not_draft(controls: Controls, status: Status) -> str:
    """Why the thread is in its mode. Empty if that is `draft`."""
    if status.mode is ApproveMode.DRAFT:
        return ""
    if status.mode is controls.config.flags.approve:
        return "--approve chose it."
    usual = await default(controls, status.workspace, for_person=controls.config.for_person)
    return usual.why if usual.mode is status.mode else "The thread keeps the mode that it had."


def checked(mode: str) -> ApproveMode:
    if mode == ApproveMode.ALL:
        raise UsageError("A thread cannot be switched to all. Start the run or the chat with --approve all.")
    if mode not in SWITCHABLE_MODES:
        raise UsageError(f"There is no mode {mode[:40]!r}. The modes are: {', '.join(SWITCHABLE_MODES)}.")
    return ApproveMode(mode)


async def switch(controls: Controls, found: Thread, mode: ApproveMode, expected: str | None) -> str | None:
    """Applies from the next stage on; a pending request stays. Returns what this machine cannot give of the mode."""

    def record(tx: Tx) -> None:
        lifecycle.refuse_unless_latest(tx, expected)
        record_switch(controls, tx, mode)

    await controls.submit(found.id, record)
    return await start_thread(lambda: shortfall(controls, found, mode))


def record_switch(controls: Controls, tx: Tx, mode: ApproveMode) -> None:
    thread = threads.get(tx.db, tx.thread)
    if thread.options.needs is Program.MIDDLEWARE:
        raise UsageError(f"Thread {thread.id} belongs to a program with a middleware. Choose its mode there.")
    if mode is not ApproveMode.DRAFT:
        drafts.close_or_refuse(controls, tx, thread, f"it cannot change to {mode} mode")
    threads.configure(tx, replace(thread.options, approve=mode, switched_at=stamp()), thread.workspace)
    runs.set_approve_all(tx, False)


def shortfall(controls: Controls, thread: Thread, mode: ApproveMode) -> str | None:
    if thread.options.read_only:
        return "The thread is read-only, so nothing can change in any mode. To end that, start with --no-read-only."
    if thread.host != controls.ledger.host or mode not in (ApproveMode.DRAFT, ApproveMode.PLAN):
        return None
    from ..shell.support import probe

    support = probe(controls.settings.home, Path(thread.workspace), controls.settings.command_environment)
    if mode is ApproveMode.PLAN:
        return support.sandbox and f"The model can read files, but run no command. {support.sandbox}"
    return support.draft and f"Edits are drafted, but every command asks, and runs for real. {support.draft}"
