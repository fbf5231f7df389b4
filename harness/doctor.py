"""Checks the settings, the store and the endpoint, and reports what else is available."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ..domain.errors import InterlockError, UsageError
from ..ledger import threads
from ..ledger.store import Ledger
from ..work.bell import start_thread
from .choices import Choices


@dataclass(frozen=True)
class Check:
    name: str
    state: Literal["ok", "unavailable", "misconfigured", "failed"]
    """`unavailable` is an optional feature that is missing, which is no fault."""
    detail: str


def _fault(name: str, error: InterlockError) -> Check:
    return Check(name, "misconfigured" if isinstance(error, UsageError) else "failed", str(error))


async def examine(choices: Choices, open_ledger: Callable[[], Ledger]) -> list[Check]:
    file = choices.settings.config_file
    checks = [Check("settings", "ok", f"read {file}" if os.path.exists(file) else f"no settings file at {file}")]
    try:
        ledger = open_ledger()
        threads.register_host(ledger)
        checks.append(Check("store", "ok", f"{ledger.db.describe()} can be written, and its schema is current"))
    except InterlockError as error:
        checks.append(_fault("store", error))
    try:
        choices.check_workspace(choices.here())
        checks.append(Check("workspace", "ok", choices.here()))
    except InterlockError as error:
        checks.append(_fault("workspace", error))
    checks.append(await _endpoint(choices))
    return checks + await start_thread(_confinement)


async def _endpoint(choices: Choices) -> Check:
    if choices.model is not None:
        return Check("endpoint", "ok", "not needed: the model was passed in from Python")
    try:
        endpoint = choices.endpoint(choices.complete(choices.flags))
        try:
            return Check("endpoint", "ok", await endpoint.check())
        finally:
            await endpoint.aclose()
    except InterlockError as error:
        return _fault("endpoint", error)


def _confinement() -> list[Check]:
    from ..shell.sandbox import probe

    support = probe()
    return [
        Check(name, "unavailable" if fault else "ok", fault or works)
        for name, fault, works in (
            ("sandbox", support.sandbox, "bubblewrap starts, so --sandbox works"),
            ("rehearse", support.overlay, "bubblewrap mounts overlays, so --rehearse works"),
        )
    ]
