"""LangGraph and the model's SDK take seconds to import, so only a process that drives a thread loads them."""

import threading

_ONE_AT_A_TIME = threading.Lock()


def preload(*, model: bool = True) -> None:
    """Blocks. A front end can call it in a thread while the user types."""
    with _ONE_AT_A_TIME:
        from .engine import compiled

        compiled()
        if model:
            from ..model import endpoint

            endpoint.preload()
