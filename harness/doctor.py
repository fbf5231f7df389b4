"""Checks the settings, the store, the endpoint and the model, and reports what else is available."""

import os
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..domain.advice import Advice, Advised, Do
from ..domain.errors import InterlockError, UsageError
from ..domain.settings import Settings
from ..domain.tasks import start_thread
from ..ledger import threads
from ..ledger.store import Ledger
from ..model.catalog import loaded_context_tokens
from ..owner.config import HarnessConfig
from ..owner.upkeep import size_of, undo_size

_LEAST_TOKENS = 8000
"""The system prompt, the tools and one file of a few hundred lines need this much."""
_ENOUGH_TOKENS = 32_000


@dataclass(frozen=True)
class Check:
    name: str
    state: Literal["ok", "warning", "unavailable", "misconfigured", "failed"]
    """A task runs despite a `warning`, and `unavailable` is an optional feature that is missing."""
    detail: str


def _fault(name: str, error: InterlockError) -> Check:
    return Check(name, "misconfigured" if isinstance(error, UsageError) else "failed", str(error))


async def examine(config: HarnessConfig, open_ledger: Callable[[], Ledger]) -> list[Check]:
    file = config.settings.config_file
    checks = [Check("settings", "ok", f"read {file}" if os.path.exists(file) else f"no settings file at {file}")]
    try:
        ledger = open_ledger()
        threads.register_host(ledger)
        checks.append(Check("store", "ok", f"{ledger.db.describe()} can be written, and its schema is current"))
        checks.append(await start_thread(lambda: _size(config.settings)))
    except InterlockError as error:
        checks.append(_fault("store", error))
    try:
        config.check_workspace(config.here())
        checks.append(Check("workspace", "ok", config.here()))
    except InterlockError as error:
        checks.append(_fault("workspace", error))
    checks += await _endpoint(config)
    if all(check.state in ("ok", "warning") for check in checks):
        try:
            await start_thread(lambda: config.check(config.complete(config.flags), config.here()))
        except InterlockError as error:
            checks.append(_fault("options", error))
    if all(check.state == "ok" for check in checks if check.name in ("store", "workspace")):
        checks += await start_thread(lambda: _confinement(config))
    return checks


def _size(settings: Settings) -> Check:
    whole, for_undo = size_of(settings.home) / 1e6, undo_size(settings.home) / 1e6
    detail = (
        f"{whole:,.1f} MB in the state folder; {for_undo:,.1f} MB of it is kept for undo,"
        f" for {settings.keep_days:g} days and within {settings.store_mb:,.0f} MB"
    )
    if for_undo <= settings.store_mb:
        return Check("size", "ok", detail)
    return Check("size", "warning", Advised(f"{detail}. INTERLOCK_STORE_MB raises the limit.", Advice(Do.FREE_SPACE)))


async def _endpoint(config: HarnessConfig) -> list[Check]:
    if config.model is not None:
        return [Check("endpoint", "ok", "not needed: the model was passed in from Python")]
    try:
        options = config.complete(config.flags)
        async with aclosing(config.endpoint(options)) as endpoint:
            answered = Check("endpoint", "ok", await endpoint.check())
            shutdown_date, size = (await endpoint.describe()).shutdown_date, await endpoint.window_tokens()
            filled = await endpoint.context_tokens()
    except InterlockError as error:
        return [_fault("endpoint", error)]
    model, url = options.model or "", options.base_url or ""
    loaded = None if size else await start_thread(lambda: loaded_context_tokens(model, url))
    ends = f"{model} has a shutdown date, {shutdown_date}. Name a newer model with INTERLOCK_MODEL."
    shutdown = [Check("model", "warning", ends)] if shutdown_date else []
    return [answered, *shutdown, _context(config.settings, listed=size, filled=filled, loaded=loaded)]


def _context(settings: Settings, *, listed: int | None, filled: int | None, loaded: int | None) -> Check:
    """A run knows the `listed` size, and uses `filled` of it. Ollama's, `loaded`, it knows only from the settings."""
    size = listed or loaded
    assumed = listed if listed and not settings.context_tokens_given else settings.context_tokens
    if size and size < _ENOUGH_TOKENS:
        cure = "Start the server with a larger one (llama.cpp: -c 64000), or name another model."
        if loaded:
            cure = "Run `OLLAMA_CONTEXT_LENGTH=64000 ollama serve`, and set INTERLOCK_CONTEXT_TOKENS=64000."
        if size < _LEAST_TOKENS:
            return Check("context", "failed", f"The model's context of {size:,} tokens is too small for a task. {cure}")
        return Check("context", "warning", f"The model's context of {size:,} tokens holds only a few files. {cure}")
    if size and size < assumed:
        cure = f"Set INTERLOCK_CONTEXT_TOKENS={size}."
        return Check("context", "warning", f"The model takes {size:,} tokens, but {assumed:,} are assumed. {cure}")
    if not size and not settings.context_tokens_given:
        cure = "If the model takes fewer, set INTERLOCK_CONTEXT_TOKENS."
        return Check("context", "warning", f"The endpoint names no size, so {assumed:,} tokens are assumed. {cure}")
    source = "as set" if settings.context_tokens_given else "the model's own"
    if filled and filled < assumed and not settings.context_tokens_given:
        source += f"; a thread is compacted before {filled:,}, where the price rises"
    return Check("context", "ok", f"{assumed:,} tokens, {source}")


def _confinement(config: HarnessConfig) -> list[Check]:
    from ..shell.support import probe

    support = probe(config.settings.home, Path(config.here()), config.settings.command_environment)
    return [
        Check(name, "unavailable" if fault else "ok", fault or works)
        for name, fault, works in (
            ("sandbox", support.sandbox, "a command ran in it, so plan mode and --sandbox work"),
            ("draft", support.draft, "a command ran in a draft of this workspace"),
        )
    ]
