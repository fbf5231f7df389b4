"""Notices replies that would waste a run: calls that go in a circle, calls written as text, a prompt cut short."""

import re
from collections.abc import Iterator

from ...domain.messages import AssistantMessage, Message, Prompt, Reply, UserMessage
from ...ledger.inbox import NOTICE_MARK
from .history import History, tokens_of_text

WARN_AT_REPEATS, FAIL_AT_REPEATS = 3, 11
MAX_CALLS_AS_TEXT = 3
REPEAT_WARNING = (
    f"{NOTICE_MARK}You keep sending the same calls and getting the same results. Do something different, call wait if "
    "you are waiting for a job, or tell the user what is in the way. If this goes on, the run is ended."
)
TEXT_CALL_WARNING = (
    f"{NOTICE_MARK}Your reply holds a tool call written as text, so it was not run. Make it as a real tool call. "
    "If you only meant to show it, say so."
)

_QUOTED = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_CALL_MARKUP = re.compile(r"<tool_call>|<function[=_ ]|<invoke |\[TOOL_CALLS\]|<\|python_tag\|>|<[|｜]tool.calls?.")
_CALL_JSON = re.compile(
    r"""\{\s*"(?:name|tool)"\s*:\s*"(?P<tool>[\w-]+)"\s*,\s*"(?:arguments|parameters|args|input)"\s*:"""
)
_WORD = re.compile(r"[^\W_]+")
_SMALLEST_CONTEXT = 1000


def needs_repeat_warning(history: History) -> bool:
    return history.repeats == WARN_AT_REPEATS and isinstance(history.messages[-1], AssistantMessage)


def is_call_as_text(reply: Reply, prompt: Prompt) -> bool:
    """True for a reply without calls that has a model's call markup outside quotes, or that ends in a call's JSON."""
    if reply.calls or reply.cut_off:
        return False
    names, text = {tool.name for tool in prompt.tools}, reply.text
    if _CALL_MARKUP.search(_QUOTED.sub("", text)) and any(name in text for name in names):
        return True
    return text.rstrip("`] \n").endswith("}") and any(found["tool"] in names for found in _CALL_JSON.finditer(text))


def dropped_prompt_warning(reply: Reply, prompt: Prompt, history: History) -> str | None:
    """Every word costs a token at least, so a server that counts fewer tokens than words has not read them all."""
    counted = reply.usage.input_tokens
    if not _SMALLEST_CONTEXT <= counted < 0.75 * (history.tokens + tokens_of_text(prompt.system)):
        return None
    words = sum(len(_WORD.findall(text)) for text in (prompt.system, *_texts(history.messages)))
    if counted >= words * 0.9:
        return None
    return (
        f"The endpoint counted {counted:,} tokens in a prompt of {words:,} words, so it has dropped part of the "
        "conversation, perhaps the task. Give the server a larger context (for Ollama, start it with "
        "OLLAMA_CONTEXT_LENGTH=64000), and set INTERLOCK_CONTEXT_TOKENS to that size."
    )


def _texts(messages: list[Message]) -> Iterator[str]:
    for message in messages:
        yield message.text
        if not isinstance(message, UserMessage):
            yield from (answered.result for answered in message.calls)
