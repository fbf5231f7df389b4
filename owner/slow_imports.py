"""LangGraph and the model's SDK take seconds to import, so only a process that drives a thread loads them."""

import threading
import warnings
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager
from importlib import import_module
from typing import TYPE_CHECKING, Protocol

from ..domain.states import Api
from ..ledger.store import Ledger

if TYPE_CHECKING:
    from .engine import Engine

# All threads share one list of warning filters, and `catch_warnings` ends by putting back the list that it found.
# pydantic and `subprocess` use it at any time, so a filter that is added once other threads work can be lost. What the
# imports below need muted is therefore muted here, before Interlock starts a thread. `requests` would do it too late.
warnings.filterwarnings("ignore", message="SOCKS support in urllib3")
warnings.filterwarnings("ignore", module=r"PIL\.")  # about a picture's size or metadata, which `images` checks itself

_ONE_AT_A_TIME = threading.Lock()


Advance = Callable[["Engine", str], Awaitable[None]]


class Driver(Protocol):
    """The graph, as an owner sees it. `graph/driver.py` is the one."""

    def load(self) -> object: ...

    def opened(self, ledger: Ledger) -> AbstractContextManager[Advance]: ...

    def delete_checkpoints(self, ledger: Ledger, threads: Iterable[str]) -> None: ...


def preload(driver: Driver | None, api: Api | None = None) -> None:
    """Loads the engine, the driver's graph, and with `api` that SDK, which otherwise waits for a request. Blocks."""
    with _ONE_AT_A_TIME:
        import_module(".engine", __package__)
        if driver:
            driver.load()
        if api:
            from ..model import endpoint

            endpoint.load_sdk(api)
