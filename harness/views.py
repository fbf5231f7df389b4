"""The part of `Harness` that only reads."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace

from ..domain.errors import StoreError, UsageError
from ..domain.events import Event
from ..domain.records import Call, Effect, FileChange, Request, Status
from ..ledger import calls, changes, effects, events, requests, reverts, runs, threads
from ..ledger.status import status
from ..ledger.threads import Thread
from .desk import LAST, Desk

_DIFFS, _DIFF_CHARS = 5000, 50_000_000
"""Of one run. Past these, effects are listed without their diffs."""


class Views(Desk):
    async def status(self, thread: str = LAST) -> Status:
        return self._status(self._thread(thread).id)

    def _status(self, name: str, run: str | None = None, note: str | None = None) -> Status:
        found = status(self._ledger, name, run)
        return replace(found, note=found.note or note)

    async def threads(self, *, everywhere: bool = False, limit: int = 20) -> list[Status]:
        """The latest first: this workspace's, or with `everywhere` the whole store's."""
        if limit < 1:
            raise UsageError("--limit must be at least 1.")
        db = self._ledger.db
        with db.transaction(write=False):
            found = threads.latest(self._ledger, None if everywhere else self._choices.here(), min(limit, 1 << 30))
            return [self._status(thread.id) for thread in found]

    async def request(self, request: str) -> Request:
        return requests.get(self._ledger.db, request)

    async def call(self, call: str) -> Call:
        return calls.get(self._ledger.db, call)

    async def result(self, call: str) -> str | None:
        """What the model was told about a call. None while it has no result."""
        return calls.result(self._ledger.db, calls.get(self._ledger.db, call).id)

    async def output(self, call: str, *, limit: int = 30_000) -> str:
        """The head and tail of what a command has printed so far, on its workspace's host. Else empty."""
        from ..shell import output

        return output.read(
            self.settings.home / "calls" / f"{calls.get(self._ledger.db, call).id}.output", 0, limit
        ).text

    async def file_changes(self, call: str) -> list[FileChange]:
        """What a call proposes, or else has done, with absolute paths. It leaves out what is not a text file."""
        from ..work.bell import start_thread
        from .amending import text_changes

        db, found = self._ledger.db, calls.get(self._ledger.db, call)
        proposal = changes.proposal(db, call)
        made = proposal.changes if proposal else [step.change for step in changes.of_call(db, found.thread, call)]
        workspace = runs.get(db, found.run).workspace
        return await start_thread(lambda: text_changes(self.settings, workspace, made))

    async def ps(self, thread: str | None = None) -> list[Call]:
        """Calls in flight and jobs: of one thread, or of all. Those of an owner that died have ended with it."""
        db = self._ledger.db
        found = calls.in_flight(db, thread and self._thread(thread).id)
        holders = filter(None, (threads.find(db, name) for name in {call.thread for call in found}))
        alive = {one.id for one in holders if one.owner is None or threads.has_owner(self._ledger, one)}
        return [call for call in found if call.thread in alive]

    async def log(self, thread: str = LAST, *, after: int = 0) -> list[Event]:
        return events.after(self._ledger.db, self._thread(thread).id, after, 1 << 30)

    def events(self, thread: str = LAST, *, after: int = 0) -> AsyncGenerator[Event]:
        """Each durable event after that number, then each new one, until the thread is deleted.

        Deltas come too while this harness owns the thread. Close the generator when you are done with it.
        """
        return self._feed.follow(self._thread(thread).id, after)

    async def diff(self, thread: str = LAST) -> Status:
        """The status, with a diff on each effect."""
        return await self._with_diffs(await self.status(thread))

    async def _with_diffs(self, found: Status) -> Status:
        if found.run is None or not found.effects:
            return found
        from ..work.bell import start_thread

        run, thread = found.run.id, threads.get(self._ledger.db, found.thread)
        return replace(found, effects=await start_thread(lambda: self._diffs(thread, run, found.effects)))

    def _diffs(self, thread: Thread, run: str, listed: Sequence[Effect]) -> tuple[Effect, ...]:
        from contextlib import closing

        from ..workspace.blobs import Blobs
        from ..workspace.diff import render

        db, room = self._ledger.db, _DIFF_CHARS
        steps = effects.by_path(changes.of_paths(db, run, [effect.path for effect in listed[:_DIFFS] if effect.path]))
        stored = thread.host != self._ledger.host or reverts.is_expired(db, run)
        shown: list[Effect] = []
        with closing(Blobs(self.settings.home / "blobs")) as blobs:
            for effect in listed:
                its, text = steps.get(effect.path or ""), None
                if its and stored:
                    text = "".join(step.diff or "" for step in its) or None
                elif its and room > 0:
                    try:
                        text = "".join(render(change, blobs) for change in effects.net(its))
                    except StoreError as error:
                        text = f"{error}\n"
                    room -= len(text)
                shown.append(replace(effect, diff=text and self.settings.masked(text, "[hidden]")))
        return tuple(shown)
