"""The slash commands that show, keep or take back what runs changed."""

from dataclasses import replace

from .....domain.errors import UsageError
from .....domain.states import RequestKind
from ....present.advice import for_chat
from ... import views
from ...going_back import GoingBack, run_lines
from ...screen import Line
from ..conversation import Conversation


async def diff(chat: Conversation, _: str) -> None:
    status = await chat.harness.diff(chat.thread)
    draft = list(views.draft_lines(replace(status, pending=None)))
    chat.transcript.show([*views.effect_diffs(status), *draft])
    nothing: list[Line] = [] if draft else [["No change was seen in the latest run."]]
    chat.transcript.show_wrapped(list(views.effect_lines(status.effects)) or nothing)


async def discard(chat: Conversation, _: str) -> None:
    await chat.harness.discard(chat.thread)


async def review(chat: Conversation, _: str) -> None:
    pending = chat.status.pending
    if pending and (pending.kind is RequestKind.REVIEW or pending.is_draft):
        chat.decisions.ask_again()
    elif not chat.status.left_draft:
        raise UsageError("No review is pending. /diff shows what the latest run changed, and /undo reverts it.")
    elif note := (await chat.harness.review(chat.thread, follow=False)).note:
        chat.transcript.say(("yellow", for_chat(note, chat.thread)))


def _going_back(chat: Conversation) -> GoingBack:
    return GoingBack(chat.harness, chat.thread, in_chat=True)


async def undo(chat: Conversation, _: str) -> None:
    await chat.report(await _going_back(chat).undo(ask=chat.console.interactive))


async def redo(chat: Conversation, _: str) -> None:
    await chat.report(_going_back(chat).outcome(await chat.harness.redo(chat.thread)))


async def runs(chat: Conversation, _: str) -> None:
    chat.transcript.show_wrapped(
        list(run_lines(await chat.harness.runs(chat.thread), ids=False)) or [["There is no run yet."]]
    )


async def rewind(chat: Conversation, text: str) -> None:
    if chat.active:
        raise UsageError("A run is not over. Let it end, or press Esc, and then use /rewind.")
    numbered = {str(number): one.run.id for number, one in enumerate(await chat.harness.runs(chat.thread), 1)}
    going_back = _going_back(chat)
    await chat.report(await (going_back.preview(numbered.get(text, text)) if text else going_back.pick_run()))
