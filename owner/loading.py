"""LangGraph and the model's SDK take seconds to import, so only a process that drives a thread loads them."""

import threading
import warnings
from importlib import import_module

from ..domain.states import Api

# All threads share one list of warning filters, and `catch_warnings` ends by putting back the list that it found.
# pydantic and `subprocess` use it at any time, so a filter that is added once other threads work can be lost. What the
# imports below need muted is therefore muted here, before Interlock starts a thread. `requests` would do it too late.
warnings.filterwarnings("ignore", message="SOCKS support in urllib3")

_ONE_AT_A_TIME = threading.Lock()


def preload(api: Api | None = None, *, graph: bool = True) -> None:
    """Loads the engine and its graph, and with `api` that SDK, which otherwise waits for the first request. Blocks."""
    with _ONE_AT_A_TIME:
        from .engine import compiled

        if not graph:
            return
        for module in ("checkpoints", "driver"):
            import_module(f"..graph.{module}", __package__)
        compiled()
        if api:
            from ..model import endpoint

            endpoint.load_sdk(api)
