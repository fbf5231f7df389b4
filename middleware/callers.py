"""The invocation that a hook runs in, and its end, for which LangChain has no hook.

A stream that is closed, a recursion limit and another middleware's interrupt all end one between two hooks.
"""

from collections.abc import Callable, Coroutine, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from langgraph.config import get_config

from ..domain.causes import CauseCode
from ..graph import background
from ..graph.session import cause_of, thread_name
from ..nodes.pregel import loop_of


@dataclass(frozen=True)
class Caller:
    thread: str
    """The `thread_id`. As one of several nodes, the agent may have a thread of another name."""
    namespace: str
    """Empty for a graph that is no subgraph."""
    loop: Any
    """LangGraph's own object for the invocation. It is no public interface, so a test pins what is used of it."""
    checkpoints: Mapping[str, str] = field(compare=False)
    """The one that each graph around it is at, by namespace."""

    @property
    def has_input(self) -> bool:
        """The invocation brings messages. A subgraph is given its input on each resume too, so that never counts."""
        return not self.namespace and isinstance(self.loop.input, Mapping)

    def is_inside(self, other: "Caller") -> bool:
        inner = self.namespace != other.namespace and self.namespace.startswith(other.namespace)
        return inner and self.thread == other.thread


class Callers:
    def __init__(self, on_end: Callable[[Caller, CauseCode | None], Coroutine[Any, Any, None]]) -> None:
        """`on_end` runs on the background loop, and the invocation waits for it."""
        self._on_end, self._watched = on_end, WeakSet[Any]()

    def current(self) -> Caller:
        config = get_config()
        name, configurable = thread_name(config), config.get("configurable", {})
        loop = loop_of(configurable)
        caller = Caller(name, configurable["checkpoint_ns"].rpartition("|")[0], loop, configurable["checkpoint_map"])

        def end(_kind: object, error: BaseException | None, _traceback: object) -> None:
            background.submit(self._on_end(caller, cause_of(error))).result()

        async def end_async(_kind: object, error: BaseException | None, _traceback: object) -> None:
            await background.call(self._on_end(caller, cause_of(error)))

        if loop not in self._watched:
            self._watched.add(loop)
            stack: Any = loop.stack
            stack.push_async_exit(end_async) if isinstance(loop.stack, AsyncExitStack) else stack.push(end)
        return caller
