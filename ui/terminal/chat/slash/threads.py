"""The slash commands that leave the thread."""

from functools import partial

from .....domain.errors import UsageError
from ...dialog import Dialog, or_no
from .. import threads
from ..conversation import Conversation


async def new(chat: Conversation, _: str) -> None:
    chat.refuse_if_working("/new")
    await threads.start_new_thread(chat)


async def clear(chat: Conversation, _: str) -> None:
    chat.refuse_if_working("/clear")
    await threads.start_new_thread(chat, clear=True)


async def pick(chat: Conversation, words: str) -> None:
    async def open_one(name: str) -> Dialog:
        chat.refuse_if_working("/threads")
        await threads.open_thread(chat, name)
        return Dialog()

    chat.refuse_if_working("/threads")
    if not (found := await threads.pickable(chat.harness, words, chat.thread)):
        raise UsageError(f"This folder has no other thread{' with those words' * bool(words)}.")
    answers = {str(number): partial(open_one, one.thread) for number, one in enumerate(found, 1)}
    await chat.report(or_no(threads.numbered(found), "Open which thread?", answers, declined="Staying here."))


async def leave(chat: Conversation, _: str) -> None:
    chat.leave()
