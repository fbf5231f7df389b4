"""Carries out edits and commands in the thread's draft."""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...domain.errors import AbortedError, CallError, StoreError
from ...domain.names import quoted
from ...domain.needs import Kind
from ...domain.records import APPLY_DRAFT, Call, Run
from ...domain.states import Aftermath, CallState, Confinement, RunState
from ...domain.tasks import in_thread, start_thread
from ...domain.text import some_of
from ...effects import edits, progress
from ...effects.draft import draft_runs, evidence, tries
from ...effects.draft.draft_state import by_top
from ...effects.draft.drafts import Draft, Settled, folder_of
from ...effects.draft.evidence import Ran
from ...effects.draft.underlay import checkout_of
from ...effects.snapshots import recorder
from ...ledger import calls, changes, drafts, inbox, locks, runs
from ...ledger.changes import FileStep
from ...shell.sandbox import Launcher
from ...shell.toolchains import home_of
from ...workspace.lock import WorkspaceLock
from .. import workspace_lock
from ..context import Context
from ..in_flight import LiveDraft
from ..shell import access
from ..shell.thread_sandbox import ESCALATE
from . import private_inputs

_STOP_GRACE_S = 0.5
"""A stop waits this long for a draft to be read. What is left, such as a large install, is read by the next run."""


async def current(ctx: Context, run: Run) -> LiveDraft:
    """The thread's draft, which is started if there is none. Take `recorder.scanning` first."""
    if (name := ctx.thread.facts().thread.draft) is None:
        with ctx.thread.write() as tx:
            name = drafts.open_one(tx)
    live = ctx.in_flight.draft
    if live is None or (live.id, live.draft.root) != (name, Path(run.workspace)):
        draft = Draft(folder_of(ctx.settings.home, name), ctx.bounds(run), ctx.recorder.blobs)
        await start_thread(partial(ctx.sandbox(run).start_draft, draft))
        live = ctx.in_flight.draft = LiveDraft(name, draft)
    live.draft.load()  # a try may have changed it
    return live


async def wait_for_try(ctx: Context, agent: str, name: str) -> None:
    """Waits while the user works in the draft. Records what they changed, if their try was killed before it could."""
    home, attempt = ctx.settings.home, 0
    while locks.is_locked(home, locks.of_draft(name)):
        if (attempt := attempt + 1) == 10:
            ctx.thread.say("Waiting until you leave the draft, which is open in a shell or a command of yours.")
        if await ctx.thread.until(lambda: ctx.thread.stopped(agent), timeout=0.05):
            return
    if attempt:
        ctx.thread.refresh()
    if (mark := drafts.mark_of_try(home, name)).exists():
        async with ctx.recorder.scanning:
            draft = (await current(ctx, ctx.thread.facts().run)).draft
            outcome = await start_thread(partial(tries.read, draft, ctx.settings, ctx.recorder.blobs))
            with ctx.thread.write() as tx:
                tries.record(tx, mark, outcome)
        for note in outcome.notes:
            ctx.thread.say(note)


def lock_name(ctx: Context) -> str:
    """A draft has one foreground writer, as a workspace has. It does not keep anyone from the workspace."""
    return str(folder_of(ctx.settings.home, os.fsencode(ctx.thread.id).hex()))


async def prepare_run(ctx: Context, run: Run) -> None:
    """Takes a run that was rolled back out of the draft that it left."""
    if ctx.thread.facts().thread.draft:
        async with ctx.recorder.scanning:
            draft = (await current(ctx, run)).draft
            last = runs.find(ctx.db, draft_runs.last_run(draft))
            if last and last.id != run.id and last.aftermath is Aftermath.ROLL_BACK:
                if note := await start_thread(partial(tries.save_from_rollback, draft, last.id, ctx.settings.home)):
                    ctx.thread.say(note)
                await start_thread(partial(draft_runs.roll_back, draft, last.id))


@contextmanager
def watched(ctx: Context, condition: Callable[[], bool]) -> Generator[Callable[[], bool]]:
    """Gives a function that another thread can call to learn whether the condition has come true."""
    seen = threading.Event()

    async def relay() -> None:
        with suppress(StoreError):  # the work meets the same fault, and reports it
            await ctx.thread.until(condition)
            seen.set()

    task = asyncio.create_task(relay())
    try:
        yield seen.is_set
    finally:
        task.cancel()


async def settle(ctx: Context, run: Run, call: Call | None = None) -> Settled:
    """Records what commands have done to the draft. Take `recorder.scanning` first.

    It is put down to `call`, or else to the newest command. The draft is unmounted once no command runs in it.
    Raises `AbortedError` if the run is stopped and the reading takes long.
    """
    live, commands = await current(ctx, run), ctx.in_flight.commands
    ended = [one for one in live.started_on if one not in commands or commands[one].process.ended.done()]
    sandbox, idle = ctx.sandbox(run).sandbox, len(ended) == len(live.started_on)

    def check() -> None:
        if stopped() and time.monotonic() > deadline:
            raise AbortedError

    def read() -> Settled:
        if idle:
            sandbox.release()
        found = live.draft.settle(commands_ran=bool(live.started_on), check=check)
        if not idle:
            sandbox.refresh()
        return found

    deadline, first_alike = time.monotonic() + _STOP_GRACE_S, live.draft.state.first_alike()
    with (
        watched(ctx, lambda: ctx.thread.facts().state is RunState.STOPPING) as stopped,
        progress.reported(ctx.thread, lambda: "Saving what has changed in the draft."),
    ):
        found = await start_thread(read)
    if required := next((one for one in ended if calls.get(ctx.db, one).required), None):
        await _end_check(ctx, live, required, found)
        return Settled()
    if source := (call and call.id) or next(reversed(live.started_on), None):
        live.reports.setdefault(source, []).extend(_sentences(found))
    elif found.dropped:
        with ctx.thread.write() as tx:
            inbox.notify(tx, f"Of a command whose end was not seen: {' '.join(_sentences(found))}", run=run.id)
    for one in ended:
        ran = _as_ended(ctx, live, one)
        # Its own output, such as a build, does not outdate a command.
        unchanged = (ran.version or 0) >= first_alike and not (found.worked_on or found.dropped)
        private = ran.private or some_of(_outside(ctx, run, live.draft), 3)
        version = live.draft.state.version if unchanged else None
        evidence.add(live.draft.folder, one, replace(ran, version=version, private=private))
    return found


async def _as_started(ctx: Context, run: Run, live: LiveDraft, call: Call, version: int) -> Ran:
    """`version` is the draft's own. The check of a choice runs on another."""
    sandbox, named = ctx.sandbox(run).sandbox, drafts.latest_commands(ctx.db, ctx.thread.id)
    home = home_of(ctx.settings.command_environment).resolve()

    def look() -> Ran:
        live.watched[call.id] = private_inputs.watch(sandbox.private.resolve(), home, named)
        packages = private_inputs.installed([sandbox.folder / "layers", Path(f"{sandbox.private}{home}/.local/lib")])
        private = [*_outside(ctx, run, live.draft), *packages]
        same = version if live.draft.state.version == version else None
        return Ran(same, live.draft.clock_ns(), checkout_of(live.draft.root), some_of(private, 3))

    return await start_thread(look)


def _as_ended(ctx: Context, live: LiveDraft, call: str) -> Ran:
    ran, command = live.started_on.pop(call), ctx.in_flight.commands.get(call)
    exited = command.process.exited.result() if command and command.process.exited.done() else None
    read = private_inputs.were_read(live.watched.pop(call, {}))
    return replace(ran, hidden=exited.hidden if exited else (), private=ran.private or some_of(read, 3))


def _outside(ctx: Context, run: Run, draft: Draft) -> list[str]:
    return [*map(quoted, [*ctx.sandbox(run).written_outside(), *draft.state.spared])]


async def _end_check(ctx: Context, live: LiveDraft, call: str, found: Settled) -> None:
    """Nothing that the required check does stays in the draft. If it rewrote the project's files, it proves nothing."""
    unfolded = {*by_top(found.worked_on, live.draft.state.folded).get("", ())}
    rewrote = [quoted(c.path) for c in found.changes if c.before and not c.folder_only and c.path in unfolded]
    await start_thread(live.draft.end_check)
    ran = _as_ended(ctx, live, call)
    evidence.add(live.draft.folder, call, replace(ran, rewrote=found.dropped or some_of(rewrote, 3)))
    if rewrote:
        live.reports[call] = [f"It changed {some_of(rewrote, 10)}. That was taken out of the draft again."]


async def _begin_check(ctx: Context, live: LiveDraft, call: Call) -> None:
    if live.started_on:
        raise CallError("Not run, because another agent's command is still running in the draft.")
    offer = next((one for one in ctx.thread.facts(call.agent).unanswered if one.tool == APPLY_DRAFT), None)
    choice = changes.proposal(ctx.db, offer.id) if offer and offer.cleared else None
    await start_thread(partial(live.draft.begin_check, choice and choice.changes))


def _sentences(found: Settled) -> list[str]:
    said = [recorder.describe(FileStep("", change, False) for change in found.changes)]
    if found.dropped:
        said = [f"All that it changed was taken out of the draft again. {found.dropped}. {ESCALATE}"]
    elif found.spared:
        said.append(f"The user has secret files at {some_of(found.spared, 5)}. What it did to them is never applied.")
    return [sentence for sentence in said if sentence]


async def record(ctx: Context, call: Call | None = None) -> None:
    """Brings the draft up to date after a command's end, or its move to the background."""
    if (live := ctx.in_flight.draft) and live.started_on:
        async with ctx.recorder.scanning:
            try:
                await settle(ctx, ctx.thread.facts().run, call if call and call.drafted else None)
            except (StoreError, OSError, AbortedError) as error:
                why = "the run was stopped. It stays in the draft." if isinstance(error, AbortedError) else error
                for source in live.started_on:
                    live.reports.setdefault(source, []).append(f"What it changed could not be read yet: {why}")


def report(ctx: Context, call: Call) -> str:
    """What has not yet been said about a drafted command."""
    return " ".join(dict.fromkeys(ctx.in_flight.draft.reports.pop(call.id, ()))) if ctx.in_flight.draft else ""


async def prepare_sandbox(
    ctx: Context, run: Run, call: Call, confinement: Confinement, draft: Draft | None = None
) -> Launcher:
    """Lock the workspace or the draft first. Raises `CallError`, or `AbortedError` if the agent is stopped."""
    sandbox, network = ctx.sandbox(run), access.has_whole_network(ctx, confinement)
    hidden = await ctx.thread.run_cancellable(lambda: ctx.thread.halted(call.agent), in_thread(sandbox.secret_files))
    idle, grants = not ctx.in_flight.commands, access.granted(ctx, run)
    variables = await sandbox.variables(grants, partial(access.granted, ctx, run), network=network)

    def prepare() -> Launcher:
        if idle:
            sandbox.sandbox.release()
        readable = access.readable(ctx, run, call, grants)
        if draft:
            root, unseen = sandbox.layout().root, (p for p in hidden if not any(map(p.is_relative_to, readable)))
            draft.set_secrets(hidden, (path for path in unseen if root in path.parents))
        return sandbox.prepare(
            confinement, run.id, hidden, network=network, draft=draft, granted=readable, given=variables
        )

    launcher = await start_thread(prepare)
    with ctx.thread.write() as tx:
        calls.set_confinement(
            tx, call.id, confinement, networked=network or any(one.kind is Kind.NET for one in grants)
        )
    return launcher


async def dispatch_command(ctx: Context, run: Run, call: Call) -> tuple[WorkspaceLock, Launcher] | None:
    """None if the call may not start. Nothing scans the workspace, since the command cannot change it."""
    held, live, dispatched = None, None, False
    try:
        held = await workspace_lock.lock_workspace(ctx, lock_name(ctx), lambda: ctx.thread.halted(call.agent))
        async with ctx.recorder.scanning:
            await settle(ctx, run)
            live = await current(ctx, run)
            version = live.draft.state.version
            if call.required:
                await _begin_check(ctx, live, call)
            else:
                draft_runs.begin_run(live.draft, run.id)
            launcher = await prepare_sandbox(ctx, run, call, Confinement.DRAFT, live.draft)
            ran = await _as_started(ctx, run, live, call, version)
            if dispatched := ctx.thread.dispatch(call):
                live.started_on[call.id] = ran
                return held, launcher
    except AbortedError:
        pass
    except OSError as error:
        raise CallError(f"Not run, because the draft could not be read: {error}") from error
    finally:
        if held and not dispatched:
            with suppress(StoreError):  # the next `settle` tries again
                if live and call.required:
                    live.draft.end_check()
            held.release()
    return None


async def write_stage(ctx: Context, run: Run, stage: Sequence[Call]) -> None:
    """After a crash it is simply repeated."""
    async with ctx.recorder.scanning:
        if stage and ctx.thread.dispatch(*stage):
            await _write(ctx, run, stage)


async def _write(ctx: Context, run: Run, stage: Sequence[Call]) -> None:
    proposals = {call.id: proposal for call in stage if (proposal := changes.proposal(ctx.db, call.id))}
    made = {call: proposal.changes for call, proposal in proposals.items()}
    state, why, warnings, notes = CallState.DONE, None, dict[str, str](), ""
    try:
        await settle(ctx, run)
        live = await current(ctx, run)
        draft_runs.begin_run(live.draft, run.id)

        def write() -> tuple[list[str], Settled]:
            mounted = ctx.sandbox(run).sandbox.reach(live.draft.root)
            stale = live.draft.write([change for its in made.values() for change in its], mounted)
            warnings.update(edits.syntax_warnings(made, ctx.recorder.blobs))
            return stale, live.draft.settle(commands_ran=bool(live.started_on))

        stale, found = await ctx.in_flight.change_files(f"the write of {stage[0].title}", write)
        notes = " ".join(_sentences(replace(found, changes=[])))
        if stale:
            state, why = CallState.STALE, f"{some_of(stale)} changed meanwhile. Nothing was written. Read it again."
        elif found.dropped:
            state, why = CallState.FAILED, notes
    except AbortedError:
        state, why = CallState.FAILED, "The run was stopped first. Nothing was written."
    except (CallError, StoreError, OSError) as error:
        state, why = CallState.FAILED, f"The draft could not be written: {error} Read the files before you go on."
    for call in stage:
        done = " ".join(filter(None, [f"{proposals[call.id].summary} in the draft.", warnings.get(call.id), notes]))
        ctx.thread.commit(call, state, why or done)
