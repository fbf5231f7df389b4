"""The tools on offer to one agent."""

import re
from collections.abc import Mapping
from functools import cache

from ..domain.errors import CallError
from ..domain.messages import ToolSpec
from ..domain.records import Call
from .builtin import BUILTIN, ApplyPatch, AskUserAsync, SubAgent, Tool
from .external import External
from .schema import parameters, validated

MAX_DEPTH = 2
"""A sub-agent may have sub-agents, and those may not."""
MAX_TOOLS = 128
"""The most that OpenAI takes in one request."""
_MAX_INSTRUCTIONS_CHARS = 24_000
BY_NAME = {tool.name: tool for tool in (*BUILTIN, AskUserAsync)}


@cache
def _spec(tool: type[Tool]) -> ToolSpec:
    return ToolSpec(tool.name, " ".join((tool.__doc__ or "").split()), parameters(tool), is_async=tool.is_async)


def knows_patches(model: str) -> bool:
    """Whether the model was trained on `apply_patch`, and so is offered it. A patch is taken from any model."""
    return bool(re.search(r"(?<![a-z])(gpt-?(\d|oss)|codex)", model.lower()))


class Toolbox:
    def __init__(
        self,
        externals: Mapping[str, External],
        *,
        read_only: bool,
        depth: int,
        with_async: bool = False,
        with_patches: bool = False,
    ) -> None:
        self._offers_patches = with_patches
        known = BY_NAME.values() if with_async else BUILTIN
        self._known = {*externals, *(tool.name for tool in known)}
        self._externals = {name: tool for name, tool in externals.items() if tool.reads_only or not read_only}
        said = dict.fromkeys(self._externals[name].instructions for name in sorted(self._externals))
        self.instructions = "\n\n".join(filter(None, said))[:_MAX_INSTRUCTIONS_CHARS]
        """What MCP servers say about the use of their tools."""
        self._builtin = {
            tool.name: tool
            for tool in known
            if (tool.read_only or not read_only) and (tool is not SubAgent or depth < MAX_DEPTH)
        }

    def specs(self) -> list[ToolSpec]:
        """The tools' definitions, in a fixed order since they are part of the prefix that providers cache."""
        own = (tool for tool in self._builtin.values() if tool is not ApplyPatch or self._offers_patches)
        return [*map(_spec, own), *(self._externals[name].spec for name in sorted(self._externals))]

    def parse(self, call: Call) -> Tool | External:
        """Validates a call's name and arguments. Raises `CallError` for a call that cannot work."""
        if call.flaw:
            raise CallError(call.flaw)
        if builtin := self._builtin.get(call.tool):
            return validated(builtin, call.tool, call.args)
        if external := self._externals.get(call.tool):
            external.check(call.args)
            return external
        if call.tool == SubAgent.name:
            raise CallError(f"Sub-agents go at most {MAX_DEPTH} levels deep. Do this task yourself.")
        if call.tool in self._known:
            raise CallError(f"{call.tool} is not available: this run is read-only. Describe the change instead.")
        raise CallError(f"There is no tool {call.tool[:80]!r}. The tools: {', '.join(s.name for s in self.specs())}.")


def arguments(call: Call) -> Tool:
    """The arguments of a built-in call that has been staged, and so is known to be valid."""
    return validated(BY_NAME[call.tool], call.tool, call.args)
