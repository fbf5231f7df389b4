"""The part of `Harness` that decides what becomes of effects."""

import asyncio
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from ..domain.errors import BusyError, SpentError, UsageError
from ..domain.records import Effect, Status
from ..domain.states import EffectState, RequestKind
from ..domain.text import some_of
from ..ledger import changes, effects, lifecycle, requests, reverts, runs, threads
from ..ledger.reverts import Kind
from ..ledger.store import Tx
from .controls import Controls
from .desk import LAST
from .stay import Stay


class Reviews(Controls):
    async def review(
        self, thread: str = LAST, *, keep_all: bool = False, revert_all: bool = False, revert: Sequence[str] = ()
    ) -> Status:
        """With no decision, shows the effects with their diffs. `revert` takes paths, and remote effects' ids."""
        if keep_all + revert_all + bool(revert) > 1:
            raise UsageError("Give only one of --keep-all, --revert-all and --revert.")
        name = await self._wound_up(thread)
        if not (keep_all or revert_all or revert):
            return await self.diff(name)

        def decide(tx: Tx) -> str:
            pending, listed = requests.pending(tx.db, name), effects.of_run(tx.db, tx.run or "")
            retry = revert_all and any(effect.state is EffectState.CONFLICT for effect in listed)
            if tx.run is None or not (revert or retry or (pending and pending.kind is RequestKind.REVIEW)):
                raise SpentError(
                    f"Thread {name} has no pending review. To take back its last run: interlock undo {name}"
                )
            if keep_all:
                lifecycle.keep_all(tx)
                return tx.run
            run = _run_meant(tx, tx.run, revert[0]) if revert and not pending else tx.run
            root, listed = runs.get(tx.db, run).workspace, effects.of_run(tx.db, run)
            named = [_key(given, listed, root) for given in revert]
            if not revert and not pending:
                named = [effect.path or effect.id for effect in listed if effect.state is EffectState.CONFLICT]
            return self._order(tx, run, Kind.REVIEW, named=named or None)

        return await self._carry_out(name, decide)

    async def undo(self, thread: str = LAST) -> Status:
        """Reverts the files of the latest run that has kept effects."""

        def decide(tx: Tx) -> str:
            if (run := reverts.undoable_run(tx.db, tx.thread)) is None:
                raise SpentError(
                    f"Thread {tx.thread} has nothing left that undo can take back. See: interlock diff {tx.thread}"
                )
            return self._order(tx, run, Kind.UNDO)

        return await self._carry_out(await self._wound_up(thread), decide)

    async def redo(self, thread: str = LAST) -> Status:
        """Takes back the latest revert."""

        def decide(tx: Tx) -> str:
            if (latest := reverts.redoable(tx.db, tx.thread)) is None:
                raise SpentError(f"Thread {tx.thread} has no revert to take back. See: interlock log {tx.thread}")
            return self._order(tx, latest.run, Kind.REDO, takes_back=latest.seq)

        return await self._carry_out(await self._wound_up(thread), decide)

    async def _wound_up(self, thread: str) -> str:
        """First finishes whatever a dead owner left half done."""
        db, found = self._ledger.db, self._thread(thread)
        if found.owner is not None or reverts.open_run(db, found.id) or changes.abandoned_watches(db, found.id):
            await self._wind_up(found.id)
        return found.id

    def _order(
        self, tx: Tx, run: str, kind: Kind, *, named: Sequence[str] | None = None, takes_back: int | None = None
    ) -> str:
        name, workspace, host = tx.thread, runs.get(tx.db, run).workspace, threads.get(tx.db, tx.thread).host
        if runs.is_active(tx.db, tx.run):
            raise BusyError(f"Thread {name} has a run that is not over. Stop it first: interlock cancel {name}")
        if reverts.open_run(tx.db, name):
            raise BusyError(f"Thread {name} has a revert under way. See: interlock status {name}")
        if job := threads.live_job(self._ledger, host, workspace):
            raise BusyError(f"Job {job} is running in this workspace. Let it end, or stop it: interlock stop {job}")
        if reverts.is_expired(tx.db, run):
            raise UsageError("`interlock gc` has freed the snapshots of that run, so it cannot be taken back.")
        if host == self._ledger.host and not os.path.isdir(workspace):
            raise UsageError(f"The workspace {workspace} is gone. Make that folder again, then repeat this command.")
        if run == tx.run and kind is not Kind.REDO:
            lifecycle.close_review(tx, "revert " + (", ".join(named)[:400] if named else "all"))
        else:
            lifecycle.keep_all(tx)
        reverts.order(tx, run, kind, named=named, takes_back=takes_back)
        return run

    async def _carry_out(self, name: str, decide: Callable[[Tx], str]) -> Status:
        db = self._ledger.db
        with self._listening(name):
            with self._ledger.write(name) as tx:
                run, control = decide(tx), tx.control()
            try:
                if reverts.open_run(db, name):
                    owner = await self._reach(name, control, Stay.WINDING_UP, lambda: not reverts.open_run(db, name))
                    await asyncio.shield(self._settled(owner))
            except asyncio.CancelledError:
                with self._ledger.write(name) as tx:
                    lifecycle.withdraw_revert(tx)
                    tx.control()
                raise
        return self._status(name, run)


def _run_meant(tx: Tx, latest: str, given: str) -> str:
    """The latest run, unless only an earlier one still has this effect, because a revert left it in place."""
    for run in [latest, *effects.runs_with_leftovers(tx.db, tx.thread)]:
        effect = _find(given, effects.of_run(tx.db, run), runs.get(tx.db, run).workspace)
        if effect and effect.state is not EffectState.REVERTED and (run == latest or effect.note):
            return run
    return latest


def _find(given: str, listed: Sequence[Effect], workspace: str) -> Effect | None:
    """A path may be given as listed, or as the shell sees it from the current folder."""
    spellings = [given, os.path.normpath(given)]
    if os.path.isabs(given) or os.path.isdir("."):
        folder, leaf = os.path.split(os.path.abspath(given))
        spellings.append(os.path.relpath(Path(folder).resolve() / leaf, workspace))
    by_key = {key: effect for effect in listed for key in (effect.id, effect.path) if key}
    return next((by_key[spelling] for spelling in spellings if spelling in by_key), None)


def _key(given: str, listed: Sequence[Effect], workspace: str) -> str:
    if (effect := _find(given, listed, workspace)) is None:
        some = some_of([one.path or one.id for one in listed], 10)
        raise UsageError(f"{given} is not one of the run's effects, so nothing was decided. They are: {some or 'none'}")
    if effect.state in (EffectState.REVERTED, EffectState.COMPENSATED):
        raise SpentError(f"{given} was already {effect.state}.")
    if effect.path is None and "compensate" not in effect.actions:
        raise UsageError(f"{given} cannot be taken back: its tool has no compensate hook. Nothing was decided.")
    return effect.path or effect.id
