"""Puts one reply together from Responses events."""

from ...domain.messages import Listener, ModelCall, Usage
from ..assembly import Assembly, ordered
from ..failures import SAFETY_CODES, AttemptError, Kind, from_chunk, safety_stop
from ..values import Json, as_cost, as_count, as_list, as_object, as_text, clean, mend, plain


class ResponsesAssembly(Assembly):
    """Builds the reply from finished items. Deltas are only shown, since they may differ from the item."""

    def __init__(self, listener: Listener, request: Json) -> None:
        super().__init__(listener, request)
        self._items: list[Json] = []
        self._unfinished: dict[str, Json] = {}
        """Calls that have begun, by `call_id`: llama.cpp sends no `output_index`."""

    def _add(self, event: Json) -> bool:
        kind, delta, item = as_text(event.get("type")), as_text(event.get("delta")), as_object(event.get("item"))
        self.size += len(delta)
        match kind.removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                self._text.add(delta)
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                self._reasoning.add(delta)
            case "reasoning_summary_part.added" if self._reasoning.shown:
                self._reasoning.add("\n\n")
            case "output_item.added":
                self._begin(item)
            case "output_item.done":
                self.size += 1 + len(as_text(item.get("encrypted_content")))
                self._items.append(item)
            case "completed" | "incomplete" | "failed":
                self._finish(as_object(event.get("response")), kind.removeprefix("response."))
            case "" if "output" in event:  # not streamed
                self._finish(event, as_text(event.get("status")))
            case _:
                return kind.startswith("response.")
        return True

    def _begin(self, item: Json) -> None:
        self.size += 1
        self._is_reasoning = item.get("type") == "reasoning"
        if item.get("type") == "function_call":
            self._unfinished[as_text(item.get("call_id"))] = item
        elif item.get("type") == "message" and self._text.shown:
            self._text.add("\n\n")

    def _finish(self, response: Json, status: str) -> None:
        self._cut_off = "incomplete" in (status, response.get("status"))
        if len(output := as_list(response.get("output"))) > len(self._items):
            self._items = [as_object(item) for item in output]
        usage = as_object(response.get("usage"))
        details = as_object(usage.get("input_tokens_details"))
        self.cache_write_tokens = as_count(details.get("cache_write_tokens"))
        self.usage = Usage(
            requests=1,
            input_tokens=as_count(usage.get("input_tokens")),
            cached_tokens=as_count(details.get("cached_tokens")),
            output_tokens=as_count(usage.get("output_tokens")),
            cost_usd=as_cost(usage.get("cost")),
        )
        if status == "failed" or response.get("error"):
            raise from_chunk({"error": response.get("error") or {"code": "server_error", "message": "no reason given"}})
        if (reason := as_text(as_object(response.get("incomplete_details")).get("reason"))) in SAFETY_CODES:
            raise safety_stop(reason.replace("content_", "content "))
        self.done = True

    def _collect(self) -> tuple[tuple[ModelCall, ...], Json]:
        for item in self._items:
            self._unfinished.pop(as_text(item.get("call_id")), None)
        if self._unfinished and not self._cut_off:
            raise AttemptError(Kind.PASSING, "stopped in the middle of a call")
        items = self._items + [item | {"status": "incomplete"} for item in self._unfinished.values()]
        calls: list[ModelCall] = []
        parts: list[Json] = []
        for item in items:
            if item.get("type") == "function_call":
                cut = item.get("status") == "incomplete" or (self._cut_off and item is items[-1])
                calls.append(_call(item, cut=cut))
                parts.append({"call": True})
            elif item.get("type") == "message":
                parts.append({"text": _text_of(item)} | _present(item, "phase"))
            elif item.get("type") == "reasoning" and (content := _present(item, "encrypted_content", "content")):
                # One with no content could only be looked up by its id, and nothing is stored.
                head = {"type": "reasoning", "summary": as_list(item.get("summary"))}
                parts.append({"reasoning": head | _present(item, "id") | content})
        if not self._text.shown:
            self._text.add("\n\n".join(part["text"] for part in parts if "text" in part))
        return tuple(calls), plain(ordered(parts))


def _call(item: Json, *, cut: bool) -> ModelCall:
    arguments = mend(as_text(item.get("arguments")))
    return ModelCall(
        tool=clean(as_text(item.get("name"))),
        arguments=arguments if cut or arguments.strip() else "{}",
        provider_id=clean(as_text(item.get("call_id"))),
        cut_off=cut,
        extras={"async": True} if item.get("async") else {},
    )


def _text_of(item: Json) -> str:
    parts = map(as_object, as_list(item.get("content")))
    return "".join(as_text(part.get("text") or part.get("refusal")) for part in parts)


def _present(item: Json, *names: str) -> Json:
    return {name: item[name] for name in names if item.get(name)}
