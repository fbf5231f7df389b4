"""A LangChain chat model behind the `Model` seam. Retries, keys and streaming are that model's own."""

import asyncio
import json
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import ContextOverflowError as TooLongError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables.config import ensure_config, merge_configs

from ..domain.errors import ContextOverflowError, ModelError, SafetyStopError
from ..domain.messages import Image, Listener, Message, ModelCall, Prompt, Reply, Usage, UserMessage
from ..domain.tasks import on_callers_loop
from .failures import AFTER_SAFETY_STOP, SAFETY_CODES
from .history import encoded
from .values import parse_object


class _Tokens(BaseCallbackHandler):
    run_inline = True

    def __init__(self, listener: Listener) -> None:
        self._listener, self._loop = listener, asyncio.get_running_loop()

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        if text := str(chunk.message.text) if chunk else token:
            self._loop.call_soon_threadsafe(self._listener.text, text)


def name_of(model: object) -> str:
    """The name that a LangChain model goes by at its provider. Empty if it does not say."""
    return str(getattr(model, "model_name", None) or getattr(model, "model", ""))


class LangChainModel:
    def __init__(self, model: BaseChatModel) -> None:
        self._model: Any = model
        self.name = name_of(model)
        self._origin = f"langchain:{type(model).__name__}"

    async def reply(self, prompt: Prompt, listener: Listener) -> Reply:
        listener.admit()
        tools = [
            {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.parameters}}
            for t in prompt.tools
        ]
        # A request without tools is for a summary, which is no part of the stream of messages.
        config = merge_configs(ensure_config(), {"callbacks": [_Tokens(listener)], "tags": ["nostream"] * (not tools)})
        sent = [SystemMessage(prompt.system), *(one for message in prompt.messages for one in self._converted(message))]

        async def ask() -> AIMessage:
            return await (self._model.bind_tools(tools) if tools else self._model).ainvoke(sent, config)

        try:
            return self._reply(await on_callers_loop(ask()))
        except TooLongError as error:
            raise ContextOverflowError(str(error)) from error
        except NotImplementedError as error:
            raise ModelError(f"{type(self._model).__name__} cannot call tools. Choose a model that can.") from error
        except Exception as error:
            said = f"{type(error).__name__}: {error!s:.2000}"
            if getattr(error, "code", None) in SAFETY_CODES:
                raise SafetyStopError(f"{said.rstrip('.')}. {AFTER_SAFETY_STOP}") from error
            raise ModelError(said) from error

    def _converted(self, message: Message) -> Iterator[BaseMessage]:
        if isinstance(message, UserMessage):
            yield _human(message.text, message.images)
            return
        own = message.origin == self._origin  # its content may hold signed reasoning, which names the provider's ids
        ids = [(own and one.call.provider_id) or one.id for one in message.calls]
        calls = [
            {"id": call_id, "name": one.call.tool, "args": parse_object(one.call.arguments) or {}}
            for call_id, one in zip(ids, message.calls, strict=True)
        ]
        yield AIMessage(tool_calls=calls, **(message.extras if own else {"content": message.text}))
        yield from (ToolMessage(one.result, tool_call_id=i) for i, one in zip(ids, message.calls, strict=True))
        if images := [image for one in message.calls for image in one.images]:
            yield _human("The images of those results:", images)

    def _reply(self, message: Any) -> Reply:
        meta = message.response_metadata
        cut_off = meta.get("finish_reason") == "length" or meta.get("stop_reason") == "max_tokens"
        calls = [(call, json.dumps(call["args"])) for call in message.tool_calls]
        calls += [(call, call["args"] or "") for call in message.invalid_tool_calls]
        kept = message.model_dump(mode="json", include={"id", "content", "additional_kwargs", "response_metadata"})
        kept["additional_kwargs"].pop("tool_calls", None)
        return Reply(
            text=str(message.text),
            calls=tuple(ModelCall(call["name"] or "", args, call["id"] or "", cut_off) for call, args in calls),
            usage=usage_of(message),
            cut_off=cut_off,
            extras=kept,
            origin=self._origin,
        )

    async def context_tokens(self) -> int | None:
        return self._model.profile.get("max_input_tokens") if self._model.profile else None

    async def aclose(self) -> None:
        """The model is the caller's."""


def usage_of(message: Any) -> Usage:
    counts: dict[str, Any] = message.usage_metadata or {}
    cached = counts.get("input_token_details", {}).get("cache_read")
    return Usage(1, counts.get("input_tokens", 0), cached or 0, counts.get("output_tokens", 0))


def _human(text: str, images: Sequence[Image]) -> HumanMessage:
    blocks = [{"type": "image", "base64": encoded(one), "mime_type": one.media_type} for one in images]
    return HumanMessage([{"type": "text", "text": text}, *blocks] if images else text)
