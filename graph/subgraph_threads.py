"""Gives each node and each `Send` that uses the graph a thread of its own, although they share one `thread_id`."""

import asyncio
import json
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

from ..ledger import seen, threads
from ..ledger.store import Tx
from ..owner.controls import Controls

_USED_BY = "interlock: used by"
CHOOSING = asyncio.Lock()
"""Held from the choice of a subgraph's thread until its claim, so that two `Send`s do not choose the same."""


class ParentTask(NamedTuple):
    """The task of a parent graph that the graph runs in."""

    workspace: str
    tasks: list[str]
    """`node:id` at each level, outermost first."""
    checkpoints: list[str | None]
    """The checkpoint that each of those started from."""

    @staticmethod
    def of(configurable: Mapping[str, Any], workspace: str) -> "ParentTask | None":
        """None for a graph that is no subgraph."""
        if not configurable.get("checkpoint_ns"):
            return None
        tasks, known = configurable["checkpoint_ns"].split("|"), configurable.get("checkpoint_map", {})
        return ParentTask(workspace, tasks, [known.get("|".join(tasks[:level])) for level in range(len(tasks))])

    @property
    def node(self) -> str:
        return ".".join(task.partition(":")[0] for task in self.tasks)

    def continues(self, other: "ParentTask") -> bool:
        """True for another visit to the same node, and false for a task that runs beside the other."""
        levels = zip(self.tasks, other.tasks, self.checkpoints, other.checkpoints, strict=False)
        beside = any(mine != theirs and start == their_start for mine, theirs, start, their_start in levels)
        return (self.node, self.workspace) == (other.node, other.workspace) and not beside

    def choose_thread(self, controls: Controls, thread_id: str) -> str:
        """The thread that this task has used, or else one of its node's, or else the first free name."""
        db, usable, name = controls.ledger.db, list[str](), thread_id
        for name in self._names(thread_id):
            if (found := threads.find(db, name)) is None:
                break
            if stored := seen.find(db, name, _USED_BY):
                user = ParentTask(*json.loads(stored))
                if (user.tasks, user.workspace) == (self.tasks, self.workspace):
                    return name
                usable += [name] if self.continues(user) else []
            elif name == thread_id and found.workspace == self.workspace and controls.config.can_drive(found.options):
                usable.append(name)
        return usable[0] if usable else name

    def claim(self, tx: Tx) -> None:
        seen.add(tx, _USED_BY, json.dumps(self))

    def _names(self, thread_id: str) -> Iterator[str]:
        yield thread_id
        node = "".join(one if one.isascii() and (one.isalnum() or one in "._") else "-" for one in self.node)
        name = f"{thread_id.encode()[:68].decode(errors='ignore')}-{node[-24:]}"  # a name has 100 bytes at most
        yield name
        yield from (f"{name}-{number}" for number in count(2))
