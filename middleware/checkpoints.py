"""Ties each request to the checkpoint that showed it, because a client may resume by that and name no interrupt."""

from langgraph.config import get_config

from ..domain.errors import SpentError
from ..ledger import requests, seen
from ..ledger.owned import OwnedThread

_LATEST = "interlock: latest checkpoint with a request"


class Checkpoint:
    """The one from which the running task of the agent's graph has started."""

    def __init__(self) -> None:
        configurable = get_config().get("configurable", {})
        self.task: str = configurable["checkpoint_ns"]
        self._key = f"interlock: request of {configurable['checkpoint_map'][self.task.rpartition('|')[0]]}"

    def request_shown(self, thread: OwnedThread) -> str | None:
        """The pending request, if this task or an agent inside it shows that."""
        pending = requests.pending(thread.db, thread.id)
        shown = pending and requests.shown_in(thread.db, pending.id)
        return pending.id if pending and shown and shown.task.startswith(self.task) else None

    def note_interrupt(self, thread: OwnedThread, *, is_main: bool) -> None:
        if request := self.request_shown(thread):
            with thread.write() as tx:
                seen.add(tx, self._key, request)
                if is_main:
                    seen.add(tx, _LATEST, self._key)

    def is_spent(self, thread: OwnedThread) -> bool:
        """True once its request is decided. The next one must then be shown by a later checkpoint."""
        request = seen.find(thread.db, thread.id, self._key)
        return request is not None and not requests.is_pending(thread.db, request)

    def refuse_if_passed(self, thread: OwnedThread) -> None:
        if self.is_spent(thread) and seen.find(thread.db, thread.id, _LATEST) != self._key:
            raise SpentError(
                "This resume decided nothing: the request of its checkpoint is no longer pending. "
                "To see where the thread is now, invoke the agent with None and no checkpoint_id."
            )
