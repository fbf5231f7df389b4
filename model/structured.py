"""Makes a model give its answer as JSON of a given type, as `response_format` does for LangChain's agents."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from types import UnionType
from typing import Any, Union, cast, get_args, get_origin

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ..domain.errors import ModelError, UsageError
from ..domain.messages import AnsweredCall, AssistantMessage, Listener, Model, Prompt, Reply, ToolSpec, UserMessage

_ATTEMPTS = 3


class ResponseFormat:
    """The model gets a tool for each type. A valid call of one becomes a reply whose text is the call's JSON."""

    def __init__(self, given: Any) -> None:
        """Takes a pydantic model, a dataclass, a `TypedDict`, a union of those, a JSON Schema, or a strategy of one."""
        schema = given if isinstance(given, type) else getattr(given, "schema", given)
        members = get_args(schema) if get_origin(schema) in (Union, UnionType) else (schema,)
        self._tools = {spec.name: (spec, adapter) for spec, adapter in map(_tool, members)}
        self._rule = f"Give your final answer by calling {' or '.join(self._tools)}, with no other call in that reply."
        self._adapter: TypeAdapter[Any] = TypeAdapter(dict[str, Any] if isinstance(schema, Mapping) else schema)

    def parse(self, answer: str | None) -> Any:
        """None for a run that ended without such an answer."""
        with suppress(ValidationError):
            return self._adapter.validate_json(answer or "")
        return None

    def extended(self, prompt: Prompt) -> Prompt:
        """The prompt with the tools for the answer, and the rule for them."""
        if taken := [tool.name for tool in prompt.tools if tool.name in self._tools]:
            raise ModelError(f"response_format has the name of the tool {taken[0]}. Rename one of them.")
        tools = [*prompt.tools, *(spec for spec, _ in self._tools.values())]
        return replace(prompt, system=f"{prompt.system}\n\n{self._rule}", tools=tools)

    async def reply(self, model: Model, prompt: Prompt, listener: Listener) -> Reply:
        """Asks again after an answer that does not fit. Raises `ModelError` when the attempts are used up."""
        prompt, rule, fault = self.extended(prompt), self._rule, ""
        for attempt in range(1, _ATTEMPTS + 1):
            if fault:
                listener.retrying(attempt, 0, "the answer did not fit response_format")
            reply = await model.reply(prompt, listener)
            if reply.calls and not any(call.tool in self._tools for call in reply.calls):
                return reply
            if not (fault := self._fault(reply)):
                return Reply(reply.calls[0].arguments or "{}", usage=reply.usage) if reply.calls else reply
            listener.spent(reply.usage)
            told = f"[failed] {fault} {rule}"
            calls = tuple(AnsweredCall(f"a{attempt}n{n}", call, told) for n, call in enumerate(reply.calls))
            said = AssistantMessage(reply.text, calls, reply.extras, reply.origin)
            notice = [] if calls else [UserMessage(f"[Interlock] {rule}", is_notice=True)]
            prompt = replace(prompt, messages=[*prompt.messages, said, *notice])
        raise ModelError(f"The model's answer did not fit response_format in {_ATTEMPTS} attempts. {fault}")

    def _fault(self, reply: Reply) -> str:
        if not reply.calls:
            return "" if self.parse(reply.text) is not None else "It was plain text."
        if len(reply.calls) > 1:
            return "The answer came with other calls, so none was run."
        call = next(iter(reply.calls))
        try:
            self._tools[call.tool][1].validate_json(call.arguments or "{}")
        except ValidationError as error:
            return "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors()[:5]) + "."
        return ""


def _tool(member: Any) -> tuple[ToolSpec, TypeAdapter[Any]]:
    is_schema = isinstance(member, Mapping)
    adapter, schema = TypeAdapter[Any](dict[str, Any]), cast("dict[str, Any]", member) if is_schema else {}
    if isinstance(member, type):
        try:
            schema = (adapter := TypeAdapter[Any](member)).json_schema()
        except PydanticUserError as error:
            raise UsageError(f"response_format cannot be used: {error.message}") from error
    if "$ref" in schema:  # a type that contains itself
        schema = {**schema["$defs"][schema["$ref"].rpartition("/")[2]], "$defs": schema["$defs"]}
    if schema.get("type") != "object":
        raise UsageError("response_format must be a pydantic model, a dataclass, a TypedDict or an object's schema.")
    name = re.sub(r"[^\w-]", "_", schema.get("title", "Answer"), flags=re.ASCII)[:64]
    return ToolSpec(name, schema.get("description", "Gives the final answer."), schema), adapter
