"""The chat's threads: lists them, opens one with a recap, moves to another, and releases it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from ....domain.causes import CauseCode
from ....domain.errors import UnknownIdError
from ....domain.records import Status
from ....domain.states import SWITCHABLE_MODES, ApproveMode, RunState
from ....domain.text import one_line
from ....harness import internals
from ....harness.api import Harness
from ...present.diffs import summary_words
from ...present.modes import offers_plan
from .. import views
from ..screen import Line
from .conversation import Conversation

_RECAPPED_EVENTS = 2000
_NAMED, _PICKABLE, _SEARCHED = 3, 20, 500


async def open_first(chat: Conversation, before: Status | None, *, names_waiting: bool) -> None:
    """`before` is how a continued thread stood when it was found."""
    await _introduce(chat, before)
    if names_waiting and (waiting := [one for one in await chat.harness.waiting() if one.thread != chat.thread]):
        chat.transcript.show_wrapped(_waiting_lines(waiting))
    await chat.catch_up()
    chat.watching = chat.spawn(_watch_ownership(chat))


async def _introduce(chat: Conversation, before: Status | None) -> None:
    chat.transcript.say(("bold", "Interlock"), ("dim", f"  {one_line(chat.thread)} in {one_line(chat.workspace)}"))
    if chat.console.interactive or chat.status.mode is not ApproveMode.ASK:
        chat.say_mode()
        if why := await internals.why_not_draft(chat.harness, chat.status):
            chat.transcript.show_wrapped([[("dim", one_line(why))]])
    if before and before.run:
        past = await chat.harness.log(chat.thread, after=max(before.last_event - _RECAPPED_EVENTS, 0))
        seen = [event for event in past if (event.seq or 0) <= before.last_event]
        chat.transcript.recap(seen, await chat.harness.runs(chat.thread))
        if before.run.state.over or before.run.state is RunState.PAUSED:
            chat.transcript.outcome(before)
        chat.planned = offers_plan(before) and not before.effects


async def _watch_ownership(chat: Conversation) -> None:
    await chat.harness.finished(chat.thread)
    chat.transcript.say(("yellow", "Another process is deleting this thread, so the chat ends."))
    chat.leave()


async def start_new_thread(chat: Conversation, *, clear: bool = False) -> None:
    """It keeps the model and the mode."""
    fresh, mode = await chat.harness.hold(), chat.status.mode
    if chat.status.model and chat.status.model != fresh.model:
        fresh = await chat.harness.configure(fresh.thread, model=chat.status.model)
    if mode is not fresh.mode and mode in SWITCHABLE_MODES:
        fresh = await chat.harness.configure(fresh.thread, mode=mode)
    await _move_to(chat, fresh, None, clear=clear)


async def open_thread(chat: Conversation, name: str) -> None:
    before = await chat.harness.status(name)
    if before.mode is ApproveMode.ALL and chat.status.mode is not ApproveMode.ALL and not before.owned:
        usual = await internals.default_mode(chat.harness, before.workspace)
        before = await chat.harness.configure(name, mode=usual)  # the chat's flag must not come back
    await _move_to(chat, await chat.harness.hold(name), before)


async def _move_to(chat: Conversation, held: Status, before: Status | None, *, clear: bool = False) -> None:
    if chat.watching:
        chat.watching.cancel()
    await release_thread(chat, CauseCode.CANCELLED_BY_USER)
    chat.status, chat.own_output = held, None
    chat.watching = chat.spawn(_watch_ownership(chat))
    chat.console.clear() if clear else chat.transcript.show([[]])
    async with chat.showing:
        await _introduce(chat, before)


async def release_thread(chat: Conversation, cause: CauseCode) -> None:
    """Releases the thread, and says how to go on with it. One in which nothing was said is forgotten."""
    await chat.harness.release(chat.thread, cause=cause)
    with suppress(UnknownIdError):
        await chat.catch_up()
        if chat.status.run is None and not chat.status.inbox:
            chat.status = await chat.harness.delete(chat.thread)
            chat.incoming.events.clear()
            return
        if pending := chat.status.pending:
            chat.transcript.say(("yellow", f"The {pending.kind} stays pending."))
        elif chat.working:
            chat.transcript.outcome(chat.status)
        chat.transcript.show([[("dim", "Continue: "), views.command("chat", "-c", chat.thread)]])


def _state(status: Status) -> str:
    return status.pending.kind if status.pending else status.run.state if status.run else "new"


def _line(status: Status) -> Line:
    title = one_line(status.title or status.thread, 45)
    words = summary_words(status.draft.summary) if status.draft and status.draft.summary else ()
    about = one_line("".join(f"  {one}" for one in words if one))
    return [("dim", f"{views.when(status.updated_at)}  "), views.state(_state(status), 10), title, ("dim", about)]


def _waiting_lines(waiting: Sequence[Status]) -> Iterator[Line]:
    yield [("yellow", "Waiting for you in this folder:"), ("dim", "  /threads opens one")]
    yield from (["  ", *_line(one), ("dim", f"  {one_line(one.thread)}")] for one in waiting[:_NAMED])
    if waiting[_NAMED:]:
        yield [("dim", f"  … and {len(waiting) - _NAMED:,} more")]


def numbered(threads: Sequence[Status]) -> list[Line]:
    return [[f"{number:>3}. ", *_line(one)] for number, one in enumerate(threads, 1)]


async def pickable(harness: Harness, words: str, current: str) -> list[Status]:
    """All that wait, then the latest, if their name or title has these words."""
    waiting, latest = await harness.waiting(), await harness.threads(limit=_SEARCHED if words else _PICKABLE + 1)
    found = {one.thread: one for one in (*waiting, *latest) if one.thread != current}.values()
    wanted = words.casefold().split()
    matching = [one for one in found if all(word in f"{one.thread} {one.title}".casefold() for word in wanted)]
    return matching[: max(_PICKABLE, len(waiting))]
