"""Turns a thread's events into session updates, and sends them one at a time, in order."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from acp import Client, schema

from ...domain import events, markdown
from ...domain.errors import UnknownIdError
from ...domain.events import Event
from ...domain.records import MAIN, Call
from ...domain.states import CallState
from ...harness import internals
from ...harness.api import Harness
from ..present.advice import for_editor
from ..present.effects import revert_sentences
from ..present.words import REPLY_DROPPED, retry_words, rewound_words
from . import calls, reports

_OUTPUT_EVERY_S = 0.1


@dataclass
class _Text:
    """Neighbouring deltas, joined while the editor is behind."""

    parts: list[str]
    reasoning: bool


_Item = Callable[[], Awaitable[None]] | _Text | asyncio.Event
"""Something to send, or the event that a `flush` waits for."""


class Relay:
    """Queues updates, so that a slow editor does not hold up the run. Deltas are joined, which bounds the queue."""

    def __init__(self, client: Client, harness: Harness, thread: str) -> None:
        self._client, self._harness, self._thread = client, harness, thread
        self._queue: asyncio.Queue[_Item] = asyncio.Queue()
        self._last: _Item | None = None
        self._typed: list[str] = []
        self._message: list[str] = []
        """The agent's text since the editor last began a new message."""
        self._streamed = False
        self.cut_off_run: str | None = None
        """The run of the main agent's latest reply, if the output limit cut that short."""
        self._started: set[str] = set()
        self._outputs: dict[str, str] = {}
        self._outputs_due: set[str] = set()
        self._task = asyncio.create_task(self._send_all())

    def on_event(self, event: Event) -> None:
        if isinstance(event, events.Replied) and event.agent == MAIN:
            self.cut_off_run = event.run if event.cut_off else None
        if isinstance(event, events.OutputDelta):
            self._outputs[event.call] = (self._outputs.get(event.call, "") + event.text)[-calls.SHOWN_CHARS :]
            if event.call not in self._outputs_due:
                self._outputs_due.add(event.call)
                asyncio.get_running_loop().call_later(_OUTPUT_EVERY_S, self.put, partial(self._output, event.call))
        elif not isinstance(event, events.TextDelta):
            self.put(partial(self._event, event, past=False))
        elif event.agent == MAIN:
            if self._queue.qsize() and isinstance(last := self._last, _Text) and last.reasoning == event.reasoning:
                last.parts.append(event.text)
            else:
                self.put(_Text([event.text], event.reasoning))

    def put(self, item: _Item) -> None:
        self._queue.put_nowait(item)
        self._last = item

    def say(self, text: str) -> None:
        self.put(partial(self._note, text))

    def show(self, update: schema.ToolCallStart | schema.ToolCallProgress) -> None:
        self.put(partial(self._send if isinstance(update, schema.ToolCallStart) else self.update, update))

    def introduce(self, proposed: Sequence[Call]) -> None:
        """Starts the calls that no reply has announced, such as the one that applies a draft."""
        for call in proposed:
            self.put(partial(self._start, call.id, past=False))

    def replay(self, history: Sequence[Event]) -> None:
        self._started.clear()
        for event in history:
            self.put(partial(self._event, event, past=True))

    def skip_echo(self, text: str) -> None:
        """Marks text as typed in the editor, which shows it already, so that it is not sent back."""
        self._typed = [*self._typed[-100:], text]

    async def flush(self) -> None:
        """Returns once all that came before has been sent."""
        if not self._task.done():
            self.put(sent := asyncio.Event())
            await sent.wait()

    async def aclose(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        while self._queue.qsize():
            if isinstance(item := self._queue.get_nowait(), asyncio.Event):
                item.set()

    async def _send_all(self) -> None:
        while True:
            try:
                with suppress(UnknownIdError):  # the thread was deleted
                    await self._show(await self._queue.get())
            except Exception:  # one update that fails must not hold back the rest, or a prompt's answer
                logging.getLogger(__name__).exception("An update could not be sent to the editor.")

    async def _show(self, item: _Item) -> None:
        match item:
            case asyncio.Event():
                item.set()
            case _Text(reasoning=True):
                await self._send(schema.AgentThoughtChunk(content=schema.TextContentBlock(text="".join(item.parts))))
            case _Text():
                await self._agent("".join(item.parts), continues=self._streamed)
                self._streamed = True
            case _:
                await item()

    async def update(self, update: Any) -> None:
        await self._client.session_update(session_id=self._thread, update=update)

    async def _event(self, event: Event, *, past: bool) -> None:
        match event:
            case (
                events.RunStarted(task=text)
                | events.MessageChanged(text=text, state="delivered", starts_run=False)
                | events.RequestChanged(detail=text, kind="question", state="answered")
            ):
                await self._user(text, past=past)
            case events.Replied():
                if event.agent == MAIN:
                    if event.text and not self._streamed:
                        await self._agent(event.text)
                    self._streamed = False
                for call in event.calls:
                    await self._start(call, past=past)
            case events.RequestChanged(kind="question", state="pending"):
                request = await self._harness.request(event.request)
                blocking = any(call.args.get("wait", True) for call in request.calls)
                await self._note(reports.question(request, blocking=blocking))
            case events.RunEnded(state=state, cause={"short": str(why)}) if past:
                await self._note(f"Run {state}: {markdown.escaped(why)}.")
            case events.Reverted() if past:
                await self._note(" ".join(sentence.text for sentence in revert_sentences(event)))
            case events.Rewound() if past:
                await self._note(rewound_words(event))
            case events.CallChanged() if past:
                await self._start(event.call, past=True)
            case _ if past:
                pass
            case events.CallChanged():
                await self._change(event)
            case events.Retrying():
                await self._drop_reply()
                await self._note(markdown.escaped(retry_words(event)))
            case events.ReplyDropped(agent="") | events.RunEnded():
                await self._drop_reply()
            case events.Notice():
                await self._note(markdown.escaped(for_editor(event, self._thread)))
            case _:
                pass

    async def _drop_reply(self) -> None:
        """Says that the streamed reply is void, since the protocol cannot take text back."""
        if self._streamed:
            self._streamed = False
            await self._note(REPLY_DROPPED)

    async def _start(self, call_id: str, *, past: bool) -> None:
        if call_id in self._started:
            return
        call = await self._harness.call(call_id)
        fields = calls.heading(call, internals.workspace(self._harness), call.state if past else CallState.PROPOSED)
        fields |= (
            await calls.outcome(self._harness, call) if past and call.answered else {"content": calls.command(call)}
        )
        self._started.add(call_id)
        await self._send(schema.ToolCallStart(**fields, raw_input=dict(call.args)))

    async def _change(self, event: events.CallChanged) -> None:
        await self._start(event.call, past=False)
        call, state = await self._harness.call(event.call), CallState(event.state)
        fields = calls.heading(call, internals.workspace(self._harness), state)
        if state is not CallState.RUNNING:
            self._outputs.pop(call.id, None)
            fields |= await calls.outcome(self._harness, call)
        await self.update(schema.ToolCallProgress(**fields))

    async def _output(self, call_id: str) -> None:
        """An update replaces a call's content, so late output must not take the place of a result or a proposal."""
        self._outputs_due.discard(call_id)
        call = await self._harness.call(call_id)
        if call.state is not CallState.RUNNING:
            self._outputs.pop(call_id, None)
        elif text := self._outputs.get(call_id):
            content: list[Any] = [*calls.command(call), calls.text_content(markdown.output(text))]
            await self.update(schema.ToolCallProgress(tool_call_id=call_id, content=content))

    async def _user(self, text: str, *, past: bool) -> None:
        if text in self._typed and not past:
            self._typed.remove(text)
            self._message.clear()
        else:
            await self._send(schema.UserMessageChunk(content=schema.TextContentBlock(text=text)))

    async def _note(self, text: str) -> None:
        await self._agent(text + "\n\n")

    async def _agent(self, text: str, *, continues: bool = False) -> None:
        """An editor joins neighbouring chunks, so a new passage first ends the one before it."""
        if self._message and not continues:
            before = "".join(self._message)
            text = markdown.fence_closer(before) + ("" if before.endswith("\n\n") else "\n\n") + text
        self._message.append(text)
        await self.update(schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)))

    async def _send(self, update: schema.UserMessageChunk | schema.AgentThoughtChunk | schema.ToolCallStart) -> None:
        """For an update that ends the agent's message."""
        self._message.clear()
        await self.update(update)
