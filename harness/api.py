"""`Harness`, the public Python API. It does all that the command line does."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Collection, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..domain.advice import Advice, Do
from ..domain.causes import Cause, CauseCode
from ..domain.comments import Comment
from ..domain.errors import ModelError, SpentError, UsageError
from ..domain.events import Event
from ..domain.messages import Model
from ..domain.records import Call, FileChange, Patch, Request, Run, RunSummary, Status
from ..domain.settings import Settings
from ..domain.states import OwnerMode, RequestKind, RunState, SendMode
from ..domain.tasks import start_thread
from ..effects.undo import orders, rewind_report
from ..graph import driver
from ..ledger import (
    calls,
    changes,
    effects,
    events,
    facts,
    forks,
    inbox,
    lifecycle,
    requests,
    reverts,
    runs,
    stops,
    threads,
)
from ..ledger import comments as saved_comments
from ..ledger.database import Database
from ..ledger.store import Ledger, Tx
from ..owner import drafts, grant_controls, inputs, modes, reviews, run_controls, stop_controls, upkeep
from ..owner.config import make_config
from ..owner.controls import Controls, Record
from ..owner.inputs import LAST
from ..owner.slow_imports import preload
from . import hunk_choice
from .worker import SLOTS, Worker

if TYPE_CHECKING:
    from langchain_core.runnables import Runnable
    from langchain_core.tools import BaseTool

    from ..graph.build import Graph
    from ..nodes.stage.buffers import ReadBuffer
    from ..tools.external import External
    from ..tools.gate import Policy
    from ..tools.mcp.config import ServerConfig, ServerState
    from ..tools.rules import DenyRules, Rules
    from .doctor import Check


class Harness:
    """Use it as `async with Harness(folder) as harness`, within one event loop.

    `run`, `approve`, `reject`, `answer` and `resume` drive: they go on until the run ends or waits for a person. With
    `wait` they stay the owner while the person decides elsewhere, and with `follow=False` they return at once and drive
    in the background. If the thread has a live owner, they record the decision for it.
    """

    def __init__(
        self,
        workspace: str | Path | None = None,
        *,
        model: "str | Model | Runnable[Any, Any] | None" = None,
        base_url: str | None = None,
        api: str | None = None,
        effort: str | None = None,
        approve: str | None = None,
        read_only: bool | None = None,
        sandbox: bool | None = None,
        allow_network: bool | None = None,
        check: str | None = None,
        tools: "Sequence[External | BaseTool]" = (),
        policy: "Policy | None" = None,
        tool_files: Sequence[str | Path] | None = None,
        mcp_files: Sequence[str | Path] | None = None,
        mcp_servers: Mapping[str, Any] | None = None,
        move_threads: bool = False,
        home: str | Path | None = None,
        settings: Settings | None = None,
        on_event: Callable[[Event], None] | None = None,
        read_buffer: "ReadBuffer | None" = None,
    ) -> None:
        """The arguments are the command line's flags: each overrides what a thread keeps, and None leaves that be.

        An existing thread stays in its own workspace, unless `move_threads` brings it to this one, as `-C` does.
        `on_event` hears, in order, the events of each thread that this harness owns or has sent a control to.
        `read_buffer` gives a file's text in the user's editor: the model hears of unsaved changes, and edits ask.
        """
        config = make_config(
            workspace,
            model=model,
            base_url=base_url,
            api=api,
            effort=effort,
            approve=approve,
            read_only=read_only,
            sandbox=sandbox,
            allow_network=allow_network,
            check=check,
            tools=tools,
            tool_files=tool_files,
            mcp_files=mcp_files,
            mcp_servers=mcp_servers,
            policy=policy,
            move_threads=move_threads,
            home=home,
            settings=settings,
        )
        self._controls = Controls(replace(config, read_buffer=read_buffer), driver, on_event)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Releases every thread. A run that is working is cancelled as `shutdown`; one that waits stays pending."""
        await self._controls.aclose()

    @property
    def _db(self) -> Database:
        return self._controls.ledger.db

    @property
    def _settings(self) -> Settings:
        return self._controls.settings

    @property
    def _workspace(self) -> Path:
        """Where a new thread works, and whose threads `threads` and `last` mean."""
        return Path(self._controls.config.here())

    @property
    def _home(self) -> Path:
        return self._controls.ledger.home

    def _preload(self) -> None:
        config = self._controls.config
        preload(driver, None if config.model else config.api_of(config.flags))

    def _name(self, thread: str) -> str:
        return self._controls.thread(thread).id

    async def _drive(self, name: str, record: Record, wait: bool, follow: bool, *, approves: bool = False) -> Status:
        needs_model = not (approves and facts.get(self._db, name).reviews_draft)
        mode = _driving_mode(wait)
        return await run_controls.drive(self._controls, name, record, mode=mode, follow=follow, needs_model=needs_model)

    async def _tell_owner(self, name: str, record: Record) -> Status:
        await self._controls.submit(name, record)
        return self._controls.status(name)

    # Driving

    async def run(
        self,
        task: str,
        *,
        thread: str | None = None,
        wait: bool = False,
        follow: bool = True,
        timeout: float | None = None,
        detach: bool = False,
        images: Sequence[str | Path | bytes] = (),
        attached: str = "",
        mode: str | None = None,
        run: str | None = None,
    ) -> Status:
        """Starts a run, in a new thread unless one is named. `detach` hands it to a worker.

        `images` are files, or bytes. The model gets `attached` after the task, but it is not shown as part of it.
        `mode` switches the thread as the run starts. `run` is the thread's latest so far, as for `cancel`.
        """
        task = inputs.storable(self._settings, task, "task")
        attached = inputs.attachment(self._settings, attached)
        if timeout is not None and not 0 < timeout < 1e9:
            raise UsageError("--timeout must be a number of seconds above 0.")
        if detach and wait:
            raise UsageError("--detach returns at once, so it cannot --wait.", advice=[Advice(Do.FOLLOW, "THREAD")])
        stored = await start_thread(partial(inputs.store_images, self._home, images)) if images else ()
        if run is not None and not (thread and self._controls.thread(thread)):
            raise UsageError("A new thread has no run. Name the thread too, or leave `run` out.")
        return await run_controls.start_run(
            self._controls,
            task,
            thread,
            mode=_driving_mode(wait),
            follow=follow,
            timeout=timeout,
            detach=detach,
            images=stored,
            attached=attached,
            switch_to=None if mode is None else modes.checked(mode),
            after=run,
        )

    async def approve(
        self,
        request: str,
        *,
        only: Sequence[str] | None = None,
        reason: str | None = None,
        comments: Sequence[Comment | str] = (),
        revise: bool = False,
        edits: Mapping[str, str] | None = None,
        always: bool = False,
        branch: str | None = None,
        wait: bool = False,
        follow: bool = True,
    ) -> Status:
        """Approves exactly what the request showed, or `only` some calls and hunks of it.

        The model is told what was left out, the `reason` and the `comments`. With `revise`, the rest of a draft stays
        in it, and the model goes on. A command's needs are granted to the thread, and with `always` for the repository
        too. With `branch`, a draft is committed on that new branch, and no file is written.
        """
        found = requests.get_pending(self._db, request, RequestKind.APPROVAL)
        why = inputs.reason(self._settings, reason)
        remember = grant_controls.for_repository(self._controls.ledger, self._settings, found) if always else None
        left_out, edited = None if only is None else hunk_choice.hunks_left_out(found, only), None
        if branch is not None:
            from .branch_proposal import on_branch

            if edits:
                raise UsageError("Edit the draft first, and then put it on a branch. Nothing was decided.")
            if revise or comments or found.comments:
                raise UsageError("A branch ends the draft, so send comments and revise first. Nothing was decided.")
            commit = partial(on_branch, self._controls.ledger, self._settings, found, branch, left_out or (), why)
            return await self._drive(found.thread, await start_thread(commit), wait, follow, approves=True)
        said = await self._placed(found, comments)
        left_out = hunk_choice.to_revise(found, only) if revise else left_out
        if left_out:
            if edits:
                raise UsageError("Choose hunks, or edit the files, but not both. Nothing was decided.")
            hunk_choice.check(self._db, self._settings, found, left_out)
        only = only if left_out is None else None  # naming every hunk approves the whole
        if edits:
            from . import amendments

            edits = amendments.changed(self._controls.ledger, self._settings, found, edits)
            if not found.is_draft:
                edited = amendments.edited_calls(self._controls.ledger, self._settings, found, edits, only)

        def record(tx: Tx) -> None:
            saved_comments.change(tx, found, add=said)
            if left_out:
                requests.approve_hunks(tx, found, left_out, why, revise=revise)
            else:
                requests.approve(tx, found, only, why, edited)
            if remember:  # last, so that a request that was decided meanwhile grants nothing
                remember()

        if edits and found.is_draft:
            from ..owner.tries import approve_edited

            await approve_edited(self._controls, found, edits, record)
            return await run_controls.go_on(self._controls, found.thread, mode=_driving_mode(wait), follow=follow)
        return await self._drive(found.thread, record, wait, follow, approves=not (revise or said or found.comments))

    async def comment(self, request: str, *comments: Comment | str, remove: bool = False) -> Request:
        """Saves comments on a pending approval, or removes them. They go to the model with the decision.

        As text, one is `PATH:LINE: TEXT` or `PATH:FIRST-LAST: TEXT`. If the request is withdrawn, as a stale one is,
        the next approval of those files takes them over.
        """
        found = requests.get_pending(self._db, request, RequestKind.APPROVAL)
        known = [one for one in comments if remove and isinstance(one, Comment)]
        said = [*known, *await self._placed(found, [one for one in comments if one not in known])]
        with self._controls.ledger.write(found.thread) as tx:
            requests.get_pending(tx.db, request, RequestKind.APPROVAL)
            saved_comments.change(tx, found, add=() if remove else said, remove=said if remove else ())
        return await self.request(request)

    async def _placed(self, request: Request, comments: Sequence[Comment | str]) -> list[Comment]:
        if not comments:
            return []
        from .comment_places import placed

        return await start_thread(partial(placed, self._controls.ledger, self._settings, request, comments))

    async def proposed_files(self, request: str) -> dict[str, str]:
        """The text of each file as the request would leave it, to be changed and given to `approve` as `edits`."""
        from .amendments import proposed_files

        found = requests.get_pending(self._db, request, RequestKind.APPROVAL)
        return proposed_files(self._controls.ledger, self._settings, found)

    async def reject(
        self,
        request: str,
        reason: str | None = None,
        *,
        comments: Sequence[Comment | str] = (),
        cancel: bool = False,
        wait: bool = False,
        follow: bool = True,
    ) -> Status:
        """The model gets the reason and the comments, and plans again. With `cancel`, the run is cancelled instead."""
        found = requests.get_pending(self._db, request, RequestKind.APPROVAL)
        why = inputs.reason(self._settings, reason)
        said = await self._placed(found, comments)

        def record(tx: Tx) -> None:
            saved_comments.change(tx, found, add=said)
            requests.reject(tx, found, why)
            if cancel:
                stops.accept_cancel(tx, found.run, Cause.of(CauseCode.REJECTED_BY_USER, why))

        if cancel:
            return await stop_controls.submit_stop(self._controls, found.thread, record, follow=follow)
        return await self._drive(found.thread, record, wait, follow)

    async def answer(
        self, request: str, text: str, *, wait: bool = False, follow: bool = True, attached: str = ""
    ) -> Status:
        """`attached` is as for `run`."""
        found = requests.get_pending(self._db, request, RequestKind.QUESTION)
        text = inputs.storable(self._settings, text, "answer")
        attached = inputs.attachment(self._settings, attached)
        return await self._drive(found.thread, lambda tx: requests.answer(tx, found, text, attached), wait, follow)

    async def resume(
        self, thread: str = LAST, *, wait: bool = False, follow: bool = True, run: str | None = None
    ) -> Status:
        """Offers the pending request again. With none, continues the run; a failed or cancelled one as a new run."""
        return await run_controls.resume(
            self._controls, self._name(thread), mode=_driving_mode(wait), follow=follow, expected=run
        )

    async def compact(self, thread: str = LAST, *, follow: bool = True) -> Status:
        """Has the model summarise the older conversation: now, or in a run before its next request."""
        found, record = self._controls.thread(thread), partial(threads.set_compact, value=True)
        if found.run is None:
            raise UsageError("There is nothing to compact yet.")
        if runs.is_active(self._db, found.run):
            return await self._tell_owner(found.id, record)
        return await self._drive(found.id, record, False, follow)

    async def configure(
        self, thread: str, *, model: str | None = None, mode: str | None = None, run: str | None = None
    ) -> Status:
        """Changes the thread's model or mode, also in a run. An endpoint that the old model chose changes with it.

        `mode` is ask, draft, edits or plan, and overrides this harness's `approve`. Raises `BusyError` while a draft
        holds changes. The status's `note` says what this machine cannot give of the mode.
        """
        found, note = self._controls.thread(thread), None
        model = None if model is None else inputs.checked_text(model, "model's name").strip()
        lifecycle.refuse_other_run(self._db, found.id, found.run, run)
        if mode is not None:
            note = await modes.switch(self._controls, found, modes.checked(mode), run)
        if model is not None:
            await run_controls.change_model(self._controls, found, model)
        status = self._controls.status(found.id)
        return replace(status, note=note or status.note)

    # Owning

    async def hold(self, thread: str | None = None) -> Status:
        """Owns a thread, new unless one is named, until `release`: jobs and servers then outlive its runs.

        While it is held, the driving methods return at once. Watch with `on_event` or `events`.
        """
        return await run_controls.hold(self._controls, thread)

    async def release(self, thread: str, *, cause: CauseCode = CauseCode.SHUTDOWN) -> None:
        """Stops being the owner. Jobs are stopped, a working run is cancelled, and a waiting one stays pending."""
        await self._controls.release(thread, cause)

    async def finished(self, thread: str) -> None:
        """Returns when this harness no longer owns the thread. Raises the error that ended its ownership, if any."""
        await self._controls.release(thread, None)

    @property
    def owned(self) -> list[str]:
        """The threads that this harness owns now."""
        return [name for name, owner in self._controls.owners.items() if not owner.finished.done()]

    async def work(
        self, *, slots: int = SLOTS, stop: asyncio.Event | None = None, say: Callable[[str], None] = lambda text: None
    ) -> None:
        """Is a worker until `stop` is set or it is cancelled, and then stops its runs as `shutdown`.

        It drives up to `slots` of this host's runs at once. `say` hears what a person should know of its errors.
        """
        worker = Worker(self._controls, slots, say)
        await worker.serve(stop or asyncio.Event(), self._preload)

    # Stopping and steering

    async def cancel(
        self,
        thread: str = LAST,
        *,
        reason: str | None = None,
        cause: CauseCode = CauseCode.CANCELLED_BY_USER,
        hurry: bool = False,
        abandon: bool = False,
        follow: bool = True,
        run: str | None = None,
    ) -> Status:
        """Stops the run and its jobs, and returns once the receipt is complete, or with the run still `stopping`.

        `hurry` skips the grace. `abandon` closes a run whose stop cannot be confirmed. With `follow=False` it returns
        once the cancel is accepted. With `run`, raises `SpentError` if the latest run is another.
        """
        why = Cause.of(cause, inputs.reason(self._settings, reason))
        return await stop_controls.cancel(
            self._controls, self._name(thread), why, hurry=hurry, abandon=abandon, follow=follow, expected=run
        )

    async def send(
        self,
        thread: str,
        text: str,
        *,
        mode: str = SendMode.STEER,
        now: bool = False,
        run: str | None = None,
        attached: str = "",
    ) -> Status:
        """Records a message. `now` first moves the running command to the background.

        `run` is as for `cancel`, and `attached` as for `run`.
        """
        if mode not in list(SendMode):
            raise UsageError(f"--mode is {mode!r}. It must be one of: {', '.join(SendMode)}.")
        name, text = self._name(thread), inputs.storable(self._settings, text, "message")
        attached = inputs.attachment(self._settings, attached)
        return await stop_controls.send(
            self._controls, name, text, SendMode(mode), now=now, expected=run, attached=attached
        )

    async def withdraw(self, thread: str, message: str) -> Status:
        """Takes back a message that has not been delivered. Raises `SpentError` once its rollback has begun."""
        return await self._tell_owner(self._name(thread), lambda tx: lifecycle.withdraw_message(tx, message))

    async def edit_message(self, thread: str, message: str, text: str, *, attached: str | None = None) -> Status:
        """Changes a message that has not been delivered. It keeps its mode, its place and, by default, `attached`."""
        attached = attached and inputs.attachment(self._settings, attached)
        text = inputs.storable(self._settings, text, "message")
        return await self._tell_owner(self._name(thread), lambda tx: inbox.edit(tx, message, text, attached))

    async def pause(self, thread: str = LAST, *, run: str | None = None) -> Status:
        """Lets the running call finish, then pauses the run for `resume`. It returns without waiting for that."""
        return await self._tell_owner(self._name(thread), partial(stop_controls.pause, expected=run))

    async def stop(self, call: str, *, reason: str | None = None) -> Status:
        """Interrupts one call or job, and returns once it has ended, or has failed to in time. Its run goes on."""
        cause = Cause.of(CauseCode.INTERRUPTED_BY_USER, inputs.reason(self._settings, reason))
        return await stop_controls.stop_call(self._controls, call, cause)

    async def background(self, call: str) -> Status:
        """Makes a command or a sub-agent a job. It stays the same process."""
        return await stop_controls.move_to_background(self._controls, call)

    async def delete(self, thread: str = LAST) -> Status:
        """Cancels, confirms the stop, and forgets the thread. If the stop is not confirmed, the thread stays."""
        return await stop_controls.delete(self._controls, self._name(thread))

    # Effects

    async def review(
        self,
        thread: str = LAST,
        *,
        keep_all: bool = False,
        revert_all: bool = False,
        revert: Sequence[str] = (),
        run: str | None = None,
        request: str | None = None,
        wait: bool = False,
        follow: bool = True,
    ) -> Status:
        """With no decision, shows the effects with their diffs. `revert` takes paths, and remote effects' ids.

        If no effect waits for a decision, a draft that the run left becomes a pending approval as it stands, and the
        model is not asked. `wait` and `follow` apply to that. Raises `SpentError` if the latest run is not `run`, or
        if a decision names a `request` that is no longer pending.
        """
        if keep_all + revert_all + bool(revert) > 1:
            raise UsageError("Give only one of --keep-all, --revert-all and --revert.")
        name = self._name(thread)

        def decide(ledger: Ledger, tx: Tx) -> int | None:
            lifecycle.refuse_unless_latest(tx, run)
            if request is not None and request != ((pending := requests.pending(tx.db, name)) and pending.id):
                raise SpentError("That review is no longer pending, so nothing was decided.")
            return orders.review(ledger, tx, keep_all=keep_all, revert=revert)

        if keep_all or revert_all or revert:
            return await reviews.submit(self._controls, name, decide)
        await reviews.clean_up_first(self._controls, name)
        found = await self.diff(name)
        lifecycle.refuse_other_run(self._db, name, found.run and found.run.id, run)
        if not found.left_draft or found.pending:
            return found
        if found.draft and found.draft.diff == "":
            return replace(found, note=found.note or "The draft holds no change, so there is nothing to approve.")
        return await run_controls.offer_draft(self._controls, found, mode=_driving_mode(wait), follow=follow)

    async def undo(self, thread: str = LAST, *, run: str | None = None) -> Status:
        """Reverts the latest run that has kept effects. With `run`, raises `SpentError` if that is another one."""
        return await reviews.undo(self._controls, self._name(thread), run)

    async def undo_reaches_back(self, thread: str = LAST) -> RunSummary | None:
        """The run that `undo` would revert, if that is not the latest. Show it to a person, then pass it as `run`."""
        found, ledger = self._controls.thread(thread), self._controls.ledger
        unfinished, run = reviews.cut_short(ledger, found.id), reverts.undoable_run(self._db, found.id)
        if run in (None, found.run) or (unfinished and not unfinished.redo) or runs.is_active(self._db, found.run):
            return None
        return self._summary(runs.get(self._db, run or ""))

    async def redo(self, thread: str = LAST, *, run: str | None = None) -> Status:
        """Takes back the latest revert or rewind. With `run`, raises `SpentError` if that was not about this run."""
        return await reviews.redo(self._controls, self._name(thread), run)

    async def rewind(
        self,
        thread: str = LAST,
        *,
        to: str,
        files_only: bool = False,
        conversation_only: bool = False,
        dry_run: bool = False,
        run: str | None = None,
    ) -> Status:
        """Goes back to just before a run. The status's `rewind` says what was done, or with `dry_run` would be.

        With `run`, raises `SpentError` if the latest run is another, as when one began after a preview.
        """
        if files_only and conversation_only:
            raise UsageError("Give only one of --files-only and --conversation-only. With neither, both go back.")
        name, target = self._name(thread), reverts.Target(to, not conversation_only, not files_only)
        if not dry_run:
            return await reviews.rewind(self._controls, name, target, run)
        renamed = reviews.renamed_workspace(self._controls, name)
        expected = await start_thread(partial(rewind_report.preview, self._controls.ledger, name, target, renamed))
        return replace(self._controls.status(name, to), rewind=expected)

    async def fork(self, thread: str = LAST, *, at: str, name: str | None = None) -> Status:
        """Starts a thread with the conversation as it was just before a run, and returns its status."""
        source = self._controls.thread(thread)
        orders.refuse_foreign_conversation(source)
        if name == LAST:
            raise UsageError(f"{LAST!r} cannot name a thread. Give the fork another name with --thread.")
        name = inputs.name_for(source.id) if name is None else inputs.checked_name(name)
        await start_thread(partial(forks.fork, self._controls.ledger, source, at, name))
        return self._controls.status(name)

    async def discard(self, thread: str = LAST, *, run: str | None = None) -> Status:
        """Throws the thread's draft away, and cancels a run that waits. The workspace does not change."""
        return await drafts.discard(self._controls, self._name(thread), run)

    # Reading

    async def status(self, thread: str = LAST) -> Status:
        return await drafts.settled(self._controls, self._controls.status(self._name(thread)))

    async def diff(self, thread: str = LAST, *, unfold: bool = False) -> Status:
        """The status, with a diff on each effect, and on the draft if there is one.

        The files in a folded folder are shown if they are few, or with `unfold`.
        """
        return await reviews.with_diffs(self._controls, await self.status(thread), unfold=unfold)

    async def patch(self, thread: str = LAST) -> Patch:
        """The draft, or else what the latest run did to files, as a patch for `git apply`."""
        from ..effects.diffs import patch

        found = self._controls.thread((await self.status(thread)).thread)
        return await start_thread(partial(patch, self._controls.ledger, self._settings, found))

    async def threads(self, *, everywhere: bool = False, limit: int = 20) -> list[Status]:
        """The latest first: this workspace's, or with `everywhere` the whole store's."""
        if limit < 1:
            raise UsageError("--limit must be at least 1.")
        workspace = None if everywhere else str(self._workspace)
        with self._db.transaction(write=False):
            found = threads.latest(self._controls.ledger, workspace, min(limit, 1 << 30))
            return drafts.listed(self._controls, found)

    async def waiting(self) -> list[Status]:
        """This workspace's threads that wait for a person, however old: a request, a pause, or an owner that died."""
        return self._waiting(())

    def _waiting(self, skipped: Collection[str]) -> list[Status]:
        with self._db.transaction(write=False):
            unfinished = threads.unfinished(self._controls.ledger, str(self._workspace))
            found = drafts.listed(self._controls, [one for one in unfinished if one.id not in skipped])
        stalled = (RunState.PAUSED, RunState.ORPHANED)
        return [one for one in found if one.pending or (one.run and one.run.state in stalled)]

    async def names(self, prefix: str = "", *, limit: int = 200) -> list[str]:
        """The names of this workspace's threads that start with `prefix`, the latest first."""
        return threads.starting_with(self._db, str(self._workspace), prefix, limit) if prefix.isprintable() else []

    async def full_name(self, name: str) -> str:
        """Completes the start of a name in this workspace. Any other name comes back as it is."""
        if name in ("", LAST) or not name.isprintable() or threads.find(self._db, name):
            return name
        first, *others = await self.names(name, limit=11) or [name]
        if others:
            listed = ", ".join([first, *others[:9]]) + ", …" * bool(others[9:])
            raise UsageError(f"Several threads start with {name!r}: {listed}. Type more of the name.")
        return first

    async def mcp_servers(self, thread: str = LAST) -> "tuple[list[ServerConfig], list[str]]":
        """The MCP servers that the thread's runs start, and why any other is left out. It starts none."""
        from ..owner.toolsets import server_configs

        found, config = self._controls.thread(thread), self._controls.config
        options = config.with_flags(found.options)
        return await start_thread(partial(server_configs, self._settings, config.mcp_servers, options, found.workspace))

    async def mcp_states(self, thread: str = LAST) -> "Mapping[str, ServerState]":
        """By name, the MCP servers that this harness has started for the thread. Empty unless it is the owner."""
        name = self._name(thread)
        return self._controls.owners[name].server_states() if name in self.owned else {}

    async def runs(self, thread: str = LAST) -> list[RunSummary]:
        """The thread's runs, oldest first, each with what it changed."""
        name = self._name(thread)
        with self._db.transaction(write=False):
            latest = self._controls.status(name).run  # only a status knows that a run waits, or is orphaned
            listed = runs.of_thread(self._db, name)
            return [self._summary(latest if latest and latest.id == run.id else run) for run in listed]

    def _summary(self, run: Run) -> RunSummary:
        return RunSummary(run, tuple(effects.of_run(self._db, run.id)), reverts.is_expired(self._db, run.id))

    async def request(self, request: str) -> Request:
        return self._controls.staleness.marked(self._controls.ledger, requests.get(self._db, request))

    async def call(self, call: str) -> Call:
        return calls.get(self._db, call)

    async def result(self, call: str) -> str | None:
        """What the model was told about a call. None while it has no result."""
        return calls.result(self._db, calls.get(self._db, call).id)

    async def output(self, call: str, *, limit: int = 30_000) -> str:
        """The head and tail of what a command has printed so far, on its workspace's host. Else empty."""
        from ..shell import output

        path = self._home / "calls" / f"{calls.get(self._db, call).id}.output"
        return (await start_thread(partial(output.read, path, 0, limit))).text

    async def file_changes(self, call: str) -> list[FileChange]:
        """What a call proposes, or else has done, with absolute paths. It leaves out what is not a text file."""
        from .amendments import text_changes

        found, proposal = calls.get(self._db, call), changes.proposal(self._db, call)
        made = proposal.changes if proposal else [step.change for step in changes.of_call(self._db, found.thread, call)]
        return await start_thread(partial(text_changes, self._settings, runs.get(self._db, found.run).workspace, made))

    async def ps(self, thread: str | None = None) -> list[Call]:
        """Calls in flight and jobs: of one thread, or of all. Those of an owner that died have ended with it."""
        found = calls.in_flight(self._db, thread and self._name(thread))
        theirs = filter(None, (threads.find(self._db, name) for name in {call.thread for call in found}))
        alive = {one.id for one in theirs if one.owner is None or threads.has_owner(self._controls.ledger, one)}
        return [call for call in found if call.thread in alive]

    async def log(self, thread: str = LAST, *, after: int = 0) -> list[Event]:
        return events.after(self._db, self._name(thread), after, 1 << 30)

    def events(self, thread: str = LAST, *, after: int = 0) -> AsyncGenerator[Event]:
        """Each durable event after that number, then each new one, until the thread is deleted.

        Deltas come too while this harness owns the thread. Close the generator when you are done with it.
        """
        return self._controls.feed.follow(self._name(thread), after)

    async def context_tokens(self, thread: str = LAST) -> int:
        """How many tokens the thread's model takes: the size that is set, else the model's own, else the default."""
        config = self._controls.config
        if not self._settings.context_tokens_given and config.model is None:
            options = config.complete(self._controls.thread(thread).options)
            with suppress(UsageError, ModelError):
                async with aclosing(config.endpoint(options)) as endpoint:
                    return await endpoint.context_tokens() or self._settings.context_tokens
        return self._settings.context_tokens

    async def models(self, thread: str = LAST) -> list[str]:
        """The names that the thread's endpoint lists. Empty if it has no listing, or cannot be reached."""
        config = self._controls.config
        if config.model is None:
            options = config.complete(self._controls.thread(thread).options)
            with suppress(UsageError, ModelError):
                async with aclosing(config.endpoint(options)) as endpoint:
                    return await endpoint.models()
        return []

    # The workspace and the store

    def rules(self, workspace: str | None = None) -> "Rules":
        """The commands that always run unasked in a workspace, by default this one."""
        from ..tools.rules import Rules

        return Rules(self._home, Path(workspace) if workspace else self._workspace)

    async def grant(self, *needs: str, remove: bool = False, workspace: str | None = None) -> list[str]:
        """Grants needs for the repository around a workspace, by default this one, and returns all of its grants.

        `remove` takes them away, from the repository's threads too.
        """
        folder = Path(workspace) if workspace else self._workspace
        return grant_controls.change(self._controls.ledger, self._settings, folder, needs, remove=remove)

    async def required_check(self, command: str | None = None, *, workspace: str | None = None) -> str | None:
        """The required check of the repository around a workspace, by default this one. None if it has none.

        `command` sets it first, and an empty one takes it away. Interlock runs it in each draft before anyone is asked.
        """
        from ..tools.required_check import RequiredCheck

        self._controls.config.keep_check(folder := workspace or str(self._workspace))
        stored = RequiredCheck(self._settings, folder)
        if command is not None:
            stored.set(command)
        return stored.read()

    def deny_rules(self, workspace: str | None = None) -> "DenyRules":
        """The commands that never run in a workspace, by default this one."""
        from ..tools.rules import DenyRules

        return DenyRules(self._home, Path(workspace) if workspace else self._workspace)

    @asynccontextmanager
    async def graph(self) -> "AsyncGenerator[Graph]":
        """The graph on this store's checkpointer, for `aget_state` and its history. `thread_id` is the thread."""
        with driver.on_store(self._controls.ledger) as graph:
            yield graph

    async def doctor(self) -> "list[Check]":
        from .doctor import examine

        return await examine(self._controls.config, lambda: self._controls.ledger)

    async def gc(self, *, older_than_days: float | None = None) -> upkeep.Collected:
        """Frees idle checkpoints, and the snapshots of runs older than that (or `keep_days`) or over `store_mb`."""
        days = self._settings.keep_days if older_than_days is None else older_than_days
        if older_than_days is not None and not 0 <= days < 1e6:
            raise UsageError("--older-than must be a number of days, 0 or more.")
        return await start_thread(
            partial(upkeep.collect, self._controls.ledger, self._settings, driver, days * upkeep.DAY_S)
        )


def _driving_mode(wait: bool) -> OwnerMode:
    return OwnerMode.UNTIL_DONE if wait else OwnerMode.UNTIL_BLOCKED
