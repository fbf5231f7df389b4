"""The slash commands that stop, pause or give something to a run."""

import re

from .....domain import events
from .....domain.errors import InterlockError, SpentError, UsageError
from .....domain.plain import stamp
from ....present.actions import answer_in, open_questions, undelivered
from ....present.advice import for_chat
from ... import views
from ...console import Entry
from ...screen import Line
from ..conversation import Conversation
from ..transcript import QUEUE_HELP
from ..user_messages import edit_waiting, run_in_view


async def ps(chat: Conversation, _: str) -> None:
    chat.transcript.show_wrapped(
        [*map(views.call_line, await chat.harness.ps(chat.thread))] or [["No call is in flight."]]
    )


async def stop(chat: Conversation, text: str) -> None:
    in_flight = await chat.harness.ps(chat.thread)
    call, _, reason = text.partition(" ")
    if not await _names_call(chat, call):
        begun_at = chat.entry.begun_at or stamp()
        seen = [one for one in in_flight if (one.started_at or "") <= begun_at]
        candidates = [one for one in seen if one.working] or ([] if await _call_ended_since(chat, begun_at) else seen)
        if candidates[1:]:
            chat.transcript.show_wrapped(map(views.call_line, candidates))
            raise UsageError("Say which: /stop CALL [REASON]")
        if not candidates:
            raise _nothing_stopped(chat, text)
        call, reason = candidates[0].id, text
    try:
        await chat.harness.stop(call, reason=reason)
    except SpentError:
        raise _nothing_stopped(chat, reason) from None
    if (await chat.harness.call(call)).in_flight:
        chat.transcript.say(("red", f"The stop of call {call} is not confirmed."))


async def _call_ended_since(chat: Conversation, moment: str) -> bool:
    """If so, that call was meant, and not a job that still runs."""
    recent = await chat.harness.log(chat.thread, after=max(chat.status.last_event - 200, 0))
    return any(isinstance(one, events.CallChanged) and not one.in_flight and one.at > moment for one in recent)


def _nothing_stopped(chat: Conversation, reason: str) -> UsageError:
    chat.console.restore_input(Entry(reason, pasted=True))
    kept = " Your reason is on the input line: Enter sends it as a message." * bool(reason and chat.console.interactive)
    return UsageError(f"No call is in flight that was running when you began to type, so nothing was stopped.{kept}")


async def _names_call(chat: Conversation, word: str) -> bool:
    """True for a call id, even a mistyped one, which must not become the reason for stopping another call."""
    try:
        return bool(await chat.harness.call(word))
    except UsageError:
        return bool(re.fullmatch(r"c[a-z]*\d[a-z\d]*", word))


async def pause(chat: Conversation, _: str) -> None:
    run = await run_in_view(chat.harness, chat.thread, chat.entry)
    if note := (await chat.harness.pause(chat.thread, run=run)).note:
        chat.transcript.say(("yellow", for_chat(note, chat.thread)))


async def resume(chat: Conversation, _: str) -> None:
    if chat.status.run is None and not undelivered(chat.status):
        raise UsageError("There is nothing to resume yet.")
    if chat.working and not (chat.status.run and chat.status.run.pause):
        raise UsageError("The run is not paused.")
    chat.decisions.ask_again()
    if note := (await chat.harness.resume(chat.thread, follow=False)).note:
        chat.transcript.say(for_chat(note, chat.thread))


async def queue(chat: Conversation, text: str) -> None:
    waiting, words = undelivered(chat.status), text.split()
    if words[:1] == ["edit"] and words[2:]:
        await _edit(chat, *text.split(maxsplit=2)[1:])
        return
    if not (words and waiting):
        how: Line = [("dim", QUEUE_HELP) if waiting else "No message waits."]
        chat.transcript.show_wrapped([*views.numbered_messages(chat.status), how])
        return
    verb = words.pop(0) if words[0] in ("start", "edit", "drop", "withdraw") else "drop"
    known = {key: one for number, one in enumerate(waiting, 1) for key in (str(number), one.id)}
    if verb in ("start", "edit"):
        words = words or ["1"]
    named = waiting if words == ["all"] or not (words or waiting[1:]) else [known[w] for w in words if w in known]
    if not named or len(named) < len(words) or (named[1:] and verb in ("start", "edit")):
        raise UsageError(f"Say which, from 1 to {len(waiting)}: /queue start N, /queue edit N or /queue drop N.")
    if verb == "start" and chat.active:
        raise UsageError("A run is not over. Let it end, or press Esc, and then use /queue start.")
    if verb == "edit" and not chat.console.interactive:
        raise UsageError("Without a terminal, give the new text too: /queue edit N TEXT")
    if verb == "edit":  # by its id, since the numbers move up when a run begins
        chat.console.restore_input(Entry(f"/queue edit {named[0].id} {named[0].text}"))
        return
    for message in named:
        if verb == "start":
            chat.transcript.moved.add(message.id)
        await chat.harness.withdraw(chat.thread, message.id)
    if verb == "start":
        entry = Entry(named[0].text, pasted=True)
        await chat.send(entry, typed=entry)


async def _edit(chat: Conversation, which: str, text: str) -> None:
    numbered = {str(number): one.id for number, one in enumerate(undelivered(chat.status), 1)}
    try:
        await edit_waiting(chat.harness, chat.thread, chat.bounds, numbered.get(which, which), text)
    except (InterlockError, OSError):
        chat.console.restore_input(chat.entry)
        raise


async def answer(chat: Conversation, text: str) -> None:
    unanswered = [question.id for question in open_questions(chat.status)]
    named, _, answer = text.partition(" ")
    if named not in [question.id for question in chat.status.questions]:
        if not unanswered:
            raise UsageError("No question is open.")
        named, answer = unanswered[0] if len(unanswered) == 1 else "", text
    if not (named and answer.strip()):
        for question in unanswered:
            chat.transcript.show_wrapped(views.request_lines(await chat.harness.request(question)))
        raise UsageError(f"Reply with /answer {'ID ' * (len(unanswered) != 1)}TEXT.")
    chat.refuse_images(chat.entry)
    options = (await chat.harness.request(named)).options
    await chat.harness.answer(named, answer_in(answer.strip(), options), follow=False)


async def compact(chat: Conversation, _: str) -> None:
    await chat.harness.compact(chat.thread, follow=False)
    if chat.active:
        chat.transcript.say(("dim", "It will be compacted before the next model request."))
