"""Lets the user work in a thread's draft, and puts the draft up for approval again if they have changed it."""

import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..domain.advice import Advice, Do
from ..domain.errors import BusyError, CallError, SpentError, UsageError
from ..domain.records import Call, Request, Thread
from ..domain.settings import IN_DRAFT_OF
from ..domain.states import Action, OwnerMode, RunState
from ..domain.tasks import start_thread
from ..effects.draft import tries
from ..effects.draft.drafts import Draft, folder_of
from ..ledger import changes, facts, locks, requests
from ..ledger.drafts import mark_of_try, offer_again
from ..ledger.store import Tx
from ..nodes.shell.thread_sandbox import ThreadSandbox
from ..shell.support import probe
from ..workspace.blobs import Blobs
from ..workspace.paths import Bounds
from . import run_controls
from .controls import Controls, Record, being_tried


@dataclass
class Try:
    thread: Thread
    draft: Draft
    blobs: Blobs
    lock: locks.ThreadLock
    withdrew: bool = False
    """It has ended, and has withdrawn an approval that showed the draft as it was."""
    notes: list[str] = field(default_factory=list[str])


@dataclass(frozen=True)
class DraftShell:
    prefix: list[str]
    """What to put before a program's arguments to run it in the draft."""
    environment: dict[str, str]
    workspace: str
    notes: list[str]
    """What to tell the user once the block has ended."""


@asynccontextmanager
async def alone_in_draft(controls: Controls, name: str) -> AsyncGenerator[Try]:
    """Keeps everyone else from the draft. What has changed in it by the end of the block is recorded as the user's."""
    ledger, settings, thread = controls.ledger, controls.settings, controls.thread(name)
    if thread.draft is None:
        raise SpentError(f"Thread {thread.id} has no draft.", advice=[Advice(Do.SEE_STATUS, thread.id)])
    if thread.host != ledger.host:
        raise UsageError(f"The draft of thread {thread.id} is on {thread.host_name}. Try it there.")
    controls.config.check_workspace(thread.workspace)
    if (lock := locks.try_lock(ledger.home, locks.of_draft(thread.draft))) is None:
        raise being_tried(thread)
    with ExitStack() as stack:
        stack.callback(lock.release)
        stack.callback(locks.remove_files, ledger.home, locks.of_draft(thread.draft))
        with ledger.write(thread.id) as tx:  # so that a control either comes first, or finds the lock taken
            _refuse_unless_idle(tx, thread)
        blobs = stack.enter_context(closing(Blobs(settings.home / "blobs")))
        draft = Draft(folder_of(settings.home, thread.draft), Bounds(Path(thread.workspace), settings.home), blobs)
        if not await start_thread(draft.load):
            raise UsageError(f"Nothing has been done in the draft of thread {thread.id} yet.")
        if not (mark := mark_of_try(ledger.home, thread.draft)).exists():  # or else it goes on from a killed one
            await start_thread(partial(draft.settle, commands_ran=True))
            mark.touch()
        held = Try(thread, draft, blobs, lock)
        try:
            yield held
        finally:
            outcome = await start_thread(partial(tries.read, draft, settings, blobs))
            with ledger.write(thread.id) as tx:
                held.withdrew = tries.record(tx, mark, outcome)
            held.notes += outcome.notes


def _refuse_unless_idle(tx: Tx, thread: Thread) -> None:
    def works(call: Call) -> bool:
        agent = call.action is Action.DELEGATE and facts.find(tx.db, thread.id, call.id)
        return bool(agent and agent.working)

    now = facts.get(tx.db, thread.id)
    if now.thread.draft != thread.draft:
        raise SpentError(f"Thread {thread.id} has no draft.", advice=[Advice(Do.SEE_STATUS, thread.id)])
    if now.working or now.state is RunState.STOPPING:
        advice = [Advice(Do.SEE_STATUS, thread.id), Advice(Do.CANCEL, thread.id)]
        raise BusyError(f"Thread {thread.id} is still working in its draft. Let it finish first.", advice=advice)
    if job := next((call for call in now.in_flight if call.drafted or works(call)), None):
        raise BusyError(f"Job {job.id} still works in the draft.", advice=[Advice(Do.STOP_JOB, job.id)])


@asynccontextmanager
async def shell(controls: Controls, name: str, inside: Path) -> AsyncGenerator[DraftShell]:
    """Mounts the draft over the workspace for the user's own programs, and at the end stops those that still run.

    They start in the folder `inside`, if the draft has it.
    """
    settings = controls.settings
    async with alone_in_draft(controls, name) as held:
        workspace, environment = Path(held.thread.workspace), settings.command_environment
        if why := (await start_thread(partial(probe, settings.home, workspace, environment))).draft:
            raise UsageError(f"No command can run in a draft here. {why}")
        sandbox = ThreadSandbox(settings, held.thread.id, workspace)
        with closing(sandbox.sandbox):
            try:
                spaces = await start_thread(partial(sandbox.open_to_user, held.draft, held.lock.fileno()))
            except (CallError, OSError) as error:
                raise UsageError(f"The draft could not be opened: {error}") from error
            cwd = inside if inside.is_relative_to(workspace) and os.path.isdir(spaces.reach(inside)) else workspace
            own = {IN_DRAFT_OF: str(sandbox.layout().root), "PWD": str(cwd), "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1"}
            try:
                yield DraftShell(spaces.enter(network=True, cwd=cwd), environment | own, str(workspace), held.notes)
            finally:
                if left := await start_thread(partial(spaces.stop_processes, settings.grace_s)):
                    held.notes.append(f"What was left running was stopped: {', '.join(left)}.")
                held.notes += filter(None, [await start_thread(sandbox.users_private_writes)])
    if held.withdrew:
        await run_controls.go_on(controls, held.thread.id, mode=OwnerMode.UNTIL_BLOCKED, follow=True)


async def approve_edited(controls: Controls, request: Request, texts: Mapping[str, str], approve: Record) -> None:
    """Puts a person's versions of files into the draft, and approves what the request showed with those in it.

    The draft is staged again, so its required check runs. If it then differs in anything else, it is a new request.
    """
    offer, db = request.calls[0], controls.ledger.db
    async with alone_in_draft(controls, request.thread) as held:
        proposal = changes.proposal(db, offer.id)
        requests.get_pending(db, request.id, request.kind)
        assert proposal
        try:
            made = await start_thread(partial(tries.write, held.draft, proposal.changes, texts, held.blobs))
        except CallError as error:
            raise UsageError(f"Your version cannot be used: {error} Nothing was decided.") from error
        with controls.ledger.write(request.thread) as tx:
            approve(tx)
            offer_again(tx, offer, approved=tries.fingerprint(made, offer.args.get("branch")))
