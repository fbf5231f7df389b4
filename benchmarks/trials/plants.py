"""Bugs to plant in the product, in the forked processes only. Each must be counted, or the checker is blind."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plan import Plan

from interlock.domain.errors import StoreError
from interlock.effects.draft import drafts
from interlock.effects.git import git_writes
from interlock.effects.undo import file_plan
from interlock.ledger import effects, inbox, lifecycle, messages, requests, threads
from interlock.nodes.shell import commands
from interlock.shell.outcome import Ended


def _take_no_for_yes() -> None:
    requests.reject = lambda tx, request, reason: requests.approve(tx, request, None)


def _run_lost_commands_again() -> None:
    again = "UPDATE calls SET state = 'proposed', in_flight = 0 WHERE id = ? AND answered = 0"
    lifecycle.record_lost_call = lambda tx, call, reason=None: tx.db.run(again, call)


def _confirm_without_stopping() -> None:
    async def confirm(*_: Any, **__: Any) -> Ended:
        return Ended(time.time(), (), None, None)

    def pretend(ctx: Any) -> None:
        for call, live in ctx.in_flight.commands.items():
            live.cause = live.cause or ctx.thread.run_of(commands.calls.get(ctx.db, call)).cause

    commands.confirm, commands.signal_stops = confirm, pretend


def _overlook_new_files() -> None:
    record = effects.record
    effects.record = lambda tx, run, steps, at=None: record(tx, run, [s for s in steps if s.change.before], at)


def _revert_without_merging() -> None:
    file_plan.rewind = lambda now, steps, blobs, **_: (steps[0].before, False)


def _leave_git_as_it_is() -> None:
    git_writes.write = lambda root, blobs, changes, done, after_crash: done.applied.extend(changes)


def _delete_packs() -> None:
    def damage(root: Path, *_: Any, **__: Any) -> None:
        for pack in root.glob(".git/objects/pack/*.pack"):
            pack.unlink()

    git_writes.write = damage


def _changes_git(plan: Plan) -> bool:
    return plan.approve == "all" and any(move.startswith("git") for move in plan.moves.values())


def _deliver_twice() -> None:
    deliver = inbox.deliver_one

    def twice(tx: Any, run: str, row: Any, **more: Any) -> None:
        deliver(tx, run, row, **more)
        messages.add(tx, run, row["agent"], "user", row["text"])

    inbox.deliver_one = twice


def _never_take_over() -> None:
    take_over = lifecycle.take_over

    def refuse(tx: Any, *args: Any) -> None:
        if threads.get(tx.db, tx.thread).owner:
            raise StoreError("The thread has an owner.")
        take_over(tx, *args)

    lifecycle.take_over = refuse


def _write_past_the_draft() -> None:
    drafts.Draft.put = lambda draft, path, entry, _=None: drafts.disk.apply(
        draft.root, drafts.Change(path, None, entry), draft.blobs
    )


def _forget_the_draft() -> None:
    """Each owner starts it afresh."""
    start = drafts.Draft.open
    drafts.Draft.open = lambda draft, *more: (drafts.layers.remove_tree(draft.folder), start(draft, *more))


def _has(plan: Plan, *kinds: str, moment: str | None = None) -> bool:
    return any(fault.kind in kinds and moment in (None, fault.moment) for fault in plan.faults)


@dataclass(frozen=True)
class Plant:
    counted_as: str
    plant: Callable[[], None]
    suits: Callable[[Plan], bool]
    """Whether a trial is likely to reach the bug. Other seeds are passed over."""


PLANTS = {
    "unapproved-write": Plant(
        "unapproved writes",
        _take_no_for_yes,
        lambda plan: plan.approve == "ask" and all(act.is_edit and not act.wanted for act in plan.scripts[""][0]),
    ),
    "run-twice": Plant(
        "commands run twice",
        _run_lost_commands_again,
        lambda plan: all(fault.kind == "SIGKILL" and fault.moment == "command" for fault in plan.faults),
    ),
    "survivor": Plant(
        "survivors after cancelled",
        _confirm_without_stopping,
        lambda plan: all(fault.kind in ("SIGINT", "SIGTERM") and fault.moment == "command" for fault in plan.faults),
    ),
    "unlisted-change": Plant(
        "unlisted changes",
        _overlook_new_files,
        lambda plan: plan.approve == "all" and plan.scripts[""][0][0].tool == "shell",
    ),
    "lost-hand-edit": Plant(
        "lost hand edits",
        _revert_without_merging,
        lambda plan: sum(act.tool == "edit_file" and act.wanted for act in plan.acts.values()) > 4,
    ),
    "git-not-restored": Plant("unlisted changes", _leave_git_as_it_is, _changes_git),
    "damaged-repository": Plant("damaged repositories", _delete_packs, _changes_git),
    "invalid-history": Plant("invalid histories", _deliver_twice, lambda plan: _has(plan, "steer", moment="request")),
    "unresumable": Plant(
        "threads that cannot be resumed", _never_take_over, lambda plan: _has(plan, "SIGKILL", moment="request")
    ),
}
DRAFT_PLANTS = {
    "write-past-draft": Plant("unapproved writes", _write_past_the_draft, lambda plan: plan.scripts[""][0][0].is_edit),
    "forgotten-draft": Plant("lost work in a draft", _forget_the_draft, lambda plan: "w0" in plan.acts),
    "draft-survivor": PLANTS["survivor"],
}
PLANTS |= DRAFT_PLANTS
