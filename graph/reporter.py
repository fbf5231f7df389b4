"""Passes a thread's events on to the callbacks and stream modes of the node that is running."""

import json
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables.config import get_callback_manager_for_config
from langgraph.config import get_config, get_stream_writer
from langgraph.graph.message import push_message

from ..domain.errors import AbortedError
from ..domain.events import CallChanged, Event, Replied, ReplyDropped, Retrying, RunStarted, TextDelta
from ..domain.records import MAIN
from ..domain.states import CallState
from ..ledger import calls
from ..ledger.database import Database
from ..ledger.store import random_id
from .session import OWN_ID


class Reporter:
    def __init__(self, db: Database, *, reports_model: bool) -> None:
        """A LangChain model reports its own requests."""
        self._db, self._reports_model = db, reports_model
        self._request: Any = None
        self._tools: dict[str, Any] = {}
        self._task = ""
        self.reply_id: str | None = None
        """Of the latest reply. The answer gets the same id, so that a client does not show it twice."""

    def report(self, event: Event) -> None:
        get_stream_writer()(event.to_json())
        match event:
            case RunStarted():
                self._task, self.reply_id = event.task, None
            case TextDelta(agent=agent, reasoning=False) if agent == MAIN and self._reports_model:
                self._token(event.text)
            case Replied(agent=agent) if agent == MAIN:
                self._replied(event)
            case ReplyDropped() | Retrying() if self._request:
                self._request.on_llm_error(AbortedError("The request was dropped."))
                self._request = None
            case CallChanged():
                self._call_changed(event)
            case _:
                pass

    def _token(self, text: str, **more: Any) -> None:
        if self._request is None:
            self.reply_id = random_id(OWN_ID, 16)
            callbacks = get_callback_manager_for_config(get_config())
            (self._request,) = callbacks.on_chat_model_start({}, [[HumanMessage(self._task)]], name="interlock")
        chunk = ChatGenerationChunk(message=AIMessageChunk(content=text, id=self.reply_id, **more))
        self._request.on_llm_new_token(text, chunk=chunk)

    def _replied(self, event: Replied) -> None:
        if not self._reports_model:
            return
        made = [{"id": c.id, "name": c.tool, "args": c.args} for c in (calls.get(self._db, one) for one in event.calls)]
        chunks = [call | {"args": json.dumps(call["args"]), "index": index} for index, call in enumerate(made)]
        self._token("" if self._request else event.text, tool_call_chunks=chunks, chunk_position="last")
        reply = AIMessage(event.text, id=self.reply_id, tool_calls=made)
        self._request.on_llm_end(LLMResult(generations=[[ChatGeneration(message=reply)]]))
        self._request = None

    def _call_changed(self, event: CallChanged) -> None:
        call = calls.get(self._db, event.call)
        if event.state == CallState.RUNNING and not event.background:
            callbacks = get_callback_manager_for_config(get_config())
            self._tools[call.id] = callbacks.on_tool_start(
                {"name": call.tool}, json.dumps(call.args), name=call.tool, inputs=dict(call.args), tool_call_id=call.id
            )
            return
        result = ToolMessage(
            calls.result(self._db, call.id) or "",
            id=OWN_ID + call.id,
            name=call.tool,
            tool_call_id=call.id if self._reports_model else calls.provider_id(self._db, call.id),
            status="success" if event.state in (CallState.DONE, CallState.RUNNING) else "error",
        )
        if started := self._tools.pop(call.id, None):
            started.on_tool_end(result)
        if call.agent == MAIN:
            push_message(result, state_key=None)
