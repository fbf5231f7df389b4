"""The part of `Harness` that stops, steers and pauses. None of it needs a model."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from ..domain.causes import Cause, CauseCode
from ..domain.errors import BusyError, SpentError, UnknownIdError, UsageError
from ..domain.records import MAIN, Call, Status
from ..domain.states import Action, Aftermath, Hold, RunState, SendMode
from ..ledger import calls, inbox, lifecycle, requests, runs, stops, threads
from ..ledger.store import Tx
from .desk import LAST
from .stay import Stay
from .views import Views

if TYPE_CHECKING:
    from .owner import Owner

_CONFIRMING_S = 60.0
"""An owner that has taken a cancel and then says nothing for this long, beyond the grace, counts as frozen."""
_STAND_IN_S = 2.0
_ENDING_S = 15.0
_SILENT = "Its owner has not answered, so the stop is not confirmed. If that process is suspended, continue or end it."
_MOVABLE = (Action.SHELL, Action.DELEGATE)
_AFTERMATH = {SendMode.INTERRUPT: Aftermath.KEEP, SendMode.ROLLBACK: Aftermath.ROLL_BACK}


class Controls(Views):
    async def cancel(
        self,
        thread: str = LAST,
        *,
        reason: str | None = None,
        cause: CauseCode = CauseCode.CANCELLED_BY_USER,
        hurry: bool = False,
        abandon: bool = False,
        follow: bool = True,
    ) -> Status:
        """Stops the run and its jobs, and returns once the receipt is complete, or with the run still `stopping`.

        `hurry` skips the grace. `abandon` closes a run whose stop cannot be confirmed. With `follow=False` it returns
        once the cancel is accepted.
        """
        why = Cause.of(cause, self._reason(reason))

        def accept(tx: Tx) -> None:
            threads.set_start_next(tx, False)
            threads.set_compact(tx, False)
            lifecycle.withdraw_revert(tx)
            if tx.run and not stops.accept_cancel(tx, tx.run, why):
                stops.set_aftermath(tx, tx.run, Aftermath.REVIEW)
            if tx.run and hurry:
                stops.hurry(tx, tx.run)
            for job in calls.in_flight(tx.db, tx.thread):
                if job.run == tx.run and not runs.is_active(tx.db, job.run):
                    calls.ask_to_stop(tx, job.id, why)

        before = self._thread(thread)
        was_active = runs.is_active(self._ledger.db, before.run)
        had_jobs = [job.id for job in calls.in_flight(self._ledger.db, before.id) if job.job and job.run == before.run]
        found = await self._stop_with(before.id, accept, reason=why.reason, follow=follow)
        if found.run and found.run.state in (RunState.STOPPING, RunState.ORPHANED):
            if abandon:
                with self._listening(before.id), self._ledger.write(before.id) as tx:
                    if runs.state(tx.db, found.run.id) is RunState.STOPPING:
                        stops.abandon(tx, found.run.id)
                    tx.control()
                return self._status(before.id, found.run.id)
            silent = follow and found.receipt and not found.receipt.stop_requested_at
            return self._status(before.id, found.run.id, _SILENT if silent else None)
        if found.run and (found.run.state is not RunState.CANCELLED or not was_active):
            note = f"The cancel came too late: the run had already ended as {found.run.state}."
            stopped = [job.id for job in found.calls if job.id in had_jobs and not job.in_flight]
            return replace(found, note=f"{note} Its jobs have ended: {', '.join(stopped)}." if stopped else note)
        return found

    async def _stop_with(
        self, name: str, accept: Callable[[Tx], None], *, reason: str | None = None, follow: bool = True
    ) -> Status:
        """Records a cancel, and sees it through: with the live owner, or as the owner."""
        db = self._ledger.db
        with self._listening(name):
            lock = self._try_lock(threads.get(db, name))
            owner = lock and self._own(name, lock, Stay.WINDING_UP, reason)
            with self._ledger.write(name) as tx:
                accept(tx)
                control, run = tx.control(), runs.find(db, tx.run)
            if name in self._owners:
                self._owners[name].bell.ring()

            deadline = time.monotonic() + self.settings.grace_s + _CONFIRMING_S

            def done() -> bool:
                now = run and runs.find(db, run.id)
                if run and now and now.state is RunState.STOPPING:
                    tried = now.stop_attempts > run.stop_attempts or time.monotonic() > deadline
                    return tried and not (now.receipt and now.receipt.stop_confirmed_at)
                return not any(job.stop and run and job.run == run.id for job in calls.in_flight(db, name))

            if follow:
                owner = owner or await self._reach_with_stop(name, control, run and run.id, done)
                await self._settled(owner)
        return replace(self._status(name, run and run.id), driven=owner is not None)

    async def _reach_with_stop(
        self, name: str, control: int, run: str | None, done: Callable[[], object]
    ) -> "Owner | None":
        """A suspended owner's commands would go on changing files, so they do not get to wait for its answer."""
        ledger = self._ledger
        if run and threads.get(ledger.db, name).host == ledger.host:
            if owner := await self._reach(name, control, Stay.WINDING_UP, done, patience_s=_STAND_IN_S):
                return owner
            if (thread := threads.find(ledger.db, name)) and thread.acknowledged < control:
                from .stand_in import stop_commands

                await stop_commands(self.settings, ledger, name, run)
        return await self._reach(name, control, Stay.WINDING_UP, done)

    async def send(self, thread: str, text: str, *, mode: str = SendMode.STEER, now: bool = False) -> Status:
        """Records a message. `now` first moves the command in hand to the background."""
        if mode not in list(SendMode):
            raise UsageError(f"--mode is {mode!r}. It must be one of: {', '.join(SendMode)}.")
        name, text, how = self._thread(thread).id, self._words(text, "message"), SendMode(mode)

        def accept(tx: Tx) -> None:
            state = runs.state(tx.db, tx.run)
            if how is SendMode.REJECT and runs.is_active(tx.db, tx.run):
                raise BusyError(f"Thread {name} is busy, so the message was refused. Send it with another --mode.")
            inbox.accept(tx, text, how)
            if tx.run and how in _AFTERMATH:
                lifecycle.supersede(tx, tx.run, _AFTERMATH[how])
            if how in _AFTERMATH or state is not RunState.RUNNING:
                threads.set_start_next(tx, True)
            for call in self._movable(name) if now else ():
                calls.ask_for_background(tx, call.id)

        if how in _AFTERMATH and not threads.has_owner(self._ledger, threads.get(self._ledger.db, name)):
            wound_up = await self._stop_with(name, accept)
            return replace(self._status(name), driven=wound_up.driven)
        return await self._control(name, accept, stay=Stay.WINDING_UP if how in _AFTERMATH else None)

    def _movable(self, name: str) -> list[Call]:
        in_hand = calls.unanswered(self._ledger.db, name, MAIN)[:1]
        return [call for call in in_hand if call.in_flight and call.action in _MOVABLE]

    async def _control(
        self,
        name: str,
        record: Callable[[Tx], object],
        done: Callable[[], object] = lambda: True,
        *,
        stay: Stay | None = None,
    ) -> Status:
        """With `stay`, takes over if the owner leaves without having seen the control."""
        with self._listening(name):
            with self._ledger.write(name) as tx:
                record(tx)
                control = tx.control()
            await self._settled(await self._reach(name, control, stay, done))
        return self._status(name)

    async def withdraw(self, thread: str, message: str) -> Status:
        """Takes back a message that has not been delivered."""
        return await self._control(self._thread(thread).id, lambda tx: inbox.withdraw(tx, message))

    async def pause(self, thread: str = LAST) -> Status:
        """Lets the call in hand finish, then holds the run for `resume`. It returns without waiting for that."""
        found = self._thread(thread)

        def hold(tx: Tx) -> None:
            if tx.run is None or runs.state(tx.db, tx.run) is not RunState.RUNNING:
                raise BusyError(f"Thread {found.id} has no running run to pause. See: interlock status {found.id}")
            runs.hold(tx, tx.run, None, Hold.PAUSING)

        return await self._control(found.id, hold)

    async def stop(self, call: str, *, reason: str | None = None) -> Status:
        """Interrupts one call or job, and returns once it has ended, or has failed to in time. Its run goes on."""
        db, cause = self._ledger.db, Cause.of(CauseCode.INTERRUPTED_BY_USER, self._reason(reason))
        target, deadline = self._in_flight(call), time.monotonic() + self.settings.grace_s + _ENDING_S

        def mark(tx: Tx) -> None:
            requests.withdraw(tx, target.run, calls.ask_to_stop(tx, self._in_flight(call).id, cause))
            if target.action in (Action.ASK, Action.WAIT) and target.agent in requests.blocked_agents(db, tx.thread):
                requests.withdraw(tx, target.run, [target.agent])

        def ended() -> bool:
            now, run = calls.find(db, call), runs.find(db, target.run)
            if not (now and run and now.in_flight):
                return True
            return time.monotonic() > deadline or bool(run.receipt and run.receipt.survivors)

        return await self._control(target.thread, mark, ended)

    async def background(self, call: str) -> Status:
        """Makes a command or a sub-agent a job. It stays the same process."""
        db, target = self._ledger.db, self._in_flight(call)
        if target.background or target.action not in _MOVABLE:
            why = (
                "is a job already" if target.background else f"is {target.tool}, and only commands and sub-agents move"
            )
            raise UsageError(f"Call {call} {why}. See: interlock ps")

        def moved() -> bool:
            now = calls.find(db, call)
            return now is None or now.answered or runs.state(db, now.run) is not RunState.RUNNING

        return await self._control(
            target.thread, lambda tx: calls.ask_for_background(tx, self._in_flight(call).id), moved
        )

    def _in_flight(self, call: str) -> Call:
        found = calls.get(self._ledger.db, call)
        thread = threads.get(self._ledger.db, found.thread)
        if not found.in_flight:
            ended = f"has already ended as {found.state}" if found.answered else "has not started"
            raise SpentError(f"Call {call} {ended}. To list those in flight: interlock ps")
        if not threads.has_owner(self._ledger, thread):
            raise BusyError(
                f"No process drives call {call} now. Use `interlock resume` or `interlock cancel` on {thread.id}."
            )
        return found

    async def delete(self, thread: str = LAST) -> Status:
        """Cancels, confirms the stop, and forgets the thread. If the stop is not confirmed, the thread stays."""
        name = self._thread(thread).id
        last = await self.cancel(name, cause=CauseCode.THREAD_DELETED)
        if last.run and not last.run.state.over:
            return last
        with suppress(UnknownIdError):  # someone else was quicker, such as a chat in which nothing had been said
            await self._forget(name)
        return replace(last, pending=None, note=f"Thread {name} was deleted. No workspace file was touched.")

    async def _forget(self, name: str) -> None:
        from .upkeep import forget_thread

        with self._ledger.write(name) as tx:
            threads.set_deleting(tx, True)  # a resident owner stops its jobs and leaves
            tx.control()
        try:
            for _ in range(int((30 + self.settings.grace_s) / 0.02)):
                found = threads.get(self._ledger.db, name)
                lock = self._try_lock(found)
                if lock or (found.host != self._ledger.host and not threads.has_owner(self._ledger, found)):
                    forget_thread(self._ledger, name, lock)
                    return
                await asyncio.sleep(0.02)
            raise BusyError(f"The process that has thread {name} open did not let go. Close it, then try again.")
        except BaseException:
            with suppress(Exception), self._ledger.write(name) as tx:
                threads.set_deleting(tx, False)
            raise
