"""Writes a prompt as a Responses request that stores nothing at the provider."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, cast

from ...domain.messages import AnsweredCall, AssistantMessage, Image, Prompt, ToolSpec, UserMessage
from ..history import Fields, Piece, Request, RequestWriter, WrittenThread, cache_key, data_url, in_order
from ..values import Json, clean

if TYPE_CHECKING:
    from openai.types import responses


class ResponsesWriter(RequestWriter):
    OPTIONAL: ClassVar[Mapping[str, str]] = {
        "include": r"\binclude\b|encrypted content is not supported",
        "prompt_cache_key": "prompt_cache_key",
        "summary": r"reasoning\.summary|reasoning summaries",
        "async": r"\basync\b|no tool output found",
    }

    def request(self, prompt: Prompt) -> Request:
        options = self.options
        params: responses.response_create_params.ResponseCreateParamsStreaming = {
            "model": clean(options.model),
            "stream": True,
            "store": False,
            "instructions": clean(prompt.system) if prompt.system.strip() else None,
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": cache_key(prompt),
            "max_output_tokens": options.output_limit,
        }
        if options.effort:
            params["reasoning"] = {"effort": cast(Any, options.effort)}
            if options.effort != "none" and "summary" not in options.refused_fields:
                params["reasoning"]["summary"] = "auto"
        items = [item for _, content in self._write(prompt.messages).pieces for item in content]
        return Request(self._body(self._accepted(params), self._tools(prompt), input=items))

    def _tool(self, name: str, description: str, spec: ToolSpec) -> Fields:
        tool: responses.FunctionToolParam = {
            "type": "function",
            "name": name,
            "description": description,
            "parameters": dict(spec.parameters),
            "strict": False,  # or the model must fill in every optional argument
        }
        if spec.is_async:
            tool["async"] = True
        return self._accepted(tool)

    def _user(self, message: UserMessage, thread: WrittenThread) -> list[Piece]:
        content = self._content(message.text, message.images, "(empty message)")
        if call_id := thread.open_calls.pop(message.answers or "", None):
            return [("", [_output(call_id, content)])]
        return [("", [{"role": "user", "content": content}])]

    def _assistant(self, message: AssistantMessage, thread: WrittenThread) -> list[Piece]:
        ours = message.origin == self.options.origin
        items: list[Fields] = []
        outputs: list[responses.ResponseInputItemParam] = []
        acknowledgements: list[responses.EasyInputMessageParam] = []
        for part in in_order(message, with_extras=message.origin.startswith(self.options.origin_prefix)):
            if isinstance(part, AnsweredCall):
                call_id, name, arguments = thread.claim(part, ours=ours)
                call: responses.ResponseFunctionToolCallParam = {
                    "type": "function_call",
                    "call_id": call_id,
                    "name": name,
                    "arguments": arguments,
                }
                if is_async := ours and part.call.extras.get("async") and "async" not in self.options.refused_fields:
                    call["async"] = True
                items.append(call)
                content = self._content(part.result, part.images, "(no output)")
                if is_async and part.is_open:  # an output would complete the call
                    thread.open_calls[part.id] = call_id
                    acknowledgements.append({"role": "user", "content": content})
                else:
                    outputs.append(_output(call_id, content))
            elif "text" in part:
                phase = {"phase": part["phase"]} if ours and "phase" in part else {}
                # llama.cpp takes an assistant's message only with its type and with parts.
                text: Json = {"type": "output_text", "text": part["text"], "annotations": []}
                items.append({"type": "message", "role": "assistant", "content": [text]} | phase)
            elif (ours or "encrypted_content" not in part["reasoning"]) and self._may_send_reasoning(message):
                items.append(part["reasoning"])
        while items and items[-1]["type"] == "reasoning":  # refused unless something follows it
            items.pop()
        return [("", [*items, *outputs, *acknowledgements])] if items else []

    def _content(self, text: str, images: Sequence[Image], empty: str) -> str | list[Any]:
        text, kept = self._with_images(text, images, empty)
        parts: responses.ResponseInputMessageContentListParam = [{"type": "input_text", "text": text}]
        parts.extend({"type": "input_image", "image_url": data_url(image), "detail": "auto"} for image in kept)
        return parts if kept else text


def _output(call_id: str, content: str | list[Any]) -> "responses.ResponseInputItemParam":
    return {"type": "function_call_output", "call_id": call_id, "output": content}
