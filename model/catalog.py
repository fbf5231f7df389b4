"""A model's context size, shutdown date and price: from the endpoint's listing, from Ollama, or from genai-prices.

The table of genai-prices comes with that package, and takes a few tenths of a second to import, so call
`context_tokens`, `price_step_tokens` and `cost_usd` in a thread. A local model never needs it.
"""

import re
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http.client import HTTPConnection, HTTPException
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ..domain.messages import Usage
from .values import Json, as_count, as_list, as_object, as_text, parse_object

if TYPE_CHECKING:
    from genai_prices import types

_CONTEXT = ("n_ctx", "max_input_tokens", "max_model_len", "context_length", "context_window", "max_context_length")
_SHUTDOWN = ("shutdown_date", "retires_at", "expiration_date")
_HOSTED_NAME = re.compile(r"(?:(?:.*[./])?(?:openai|anthropic)[./])?(gpt-\d.*|claude-.*)")
_GPT_OUTPUT_TOKENS = 128_000
"""From GPT-5 on, this much of the window is set aside for the output, and input cannot use it."""


@dataclass(frozen=True, slots=True)
class ModelInfo:
    context_tokens: int | None = None
    shutdown_date: str | None = None
    """As YYYY-MM-DD."""


def entries_in(content: str) -> dict[str, Json]:
    """The models of a listing, by name."""
    entries = map(as_object, as_list((parse_object(content) or {}).get("data")))
    return {name: entry for entry in entries if (name := as_text(entry.get("id")))}


def entry_for(model: str, entries: dict[str, Json]) -> Json:
    for name in (model, f"{model}:latest", f"models/{model}"):
        if name in entries:
            return entries[name]
    # llama.cpp serves its one model under any name.
    return next((entry for entry in entries.values() if len(entries) == 1 and "meta" in entry), Json())


def info_of(entry: Json) -> ModelInfo:
    """Reads an entry of `/models`. Each provider has its own names for the fields."""
    fields = as_object(entry.get("top_provider")) | as_object(entry.get("meta")) | entry
    return ModelInfo(
        context_tokens=next(filter(None, (as_count(fields.get(name)) for name in _CONTEXT)), None),
        shutdown_date=next(filter(None, (_date(fields.get(name)) for name in _SHUTDOWN)), None),
    )


def _date(value: object) -> str | None:
    try:
        moment = datetime.fromtimestamp(s, UTC) if (s := as_count(value)) else datetime.fromisoformat(as_text(value))
    except (ValueError, OverflowError):
        return None
    return moment.date().isoformat()


def loaded_context_tokens(model: str, base_url: str) -> int | None:
    """The context size, if this is an Ollama over plain HTTP with the model loaded. Blocks, and sends no key.

    Ollama's `/v1/models` does not say how much context it gave a model, and it drops what does not fit.
    """
    parts = urlsplit(base_url)
    if parts.scheme != "http":
        return None
    try:
        with closing(HTTPConnection(parts.netloc, timeout=3)) as connection:
            connection.request("GET", f"{parts.path.removesuffix('/v1')}/api/ps")
            with connection.getresponse() as response:
                listing = parse_object(response.read(1 << 20).decode()) or {}
    except (OSError, HTTPException, ValueError):
        return None
    for entry in map(as_object, as_list(listing.get("models"))):
        if entry.get("name") in (model, f"{model}:latest") and isinstance(size := entry.get("context_length"), int):
            return size or None
    return None


def context_tokens(model: str, base_url: str) -> int | None:
    """How many tokens of input the model takes."""
    for entry in _table_entries(model, base_url):
        if window := entry.context_window:
            reserves = window >= 400_000 and re.search(r"gpt-([5-9]|\d\d)", model.lower())
            return window - _GPT_OUTPUT_TOKENS if reserves else window
    return None


def price_step_tokens(model: str, base_url: str) -> int | None:
    """The size of input above which the whole request costs more, if the model has one."""
    for entry in _table_entries(model, base_url):
        price = entry.get_prices(datetime.now(UTC)).input_mtok
        return min((tier.start for tier in getattr(price, "tiers", ())), default=None)
    return None


def _table_entries(model: str, base_url: str) -> "Iterator[types.ModelInfo]":
    """The model at this host. A GPT or Claude model is also known by its name behind a proxy."""
    places: list[tuple[str, str | None, str | None]] = [(model, None, base_url)] if _may_be_listed(base_url) else []
    if hosted := _HOSTED_NAME.fullmatch(model.lower()):
        places.append((hosted[1], "openai" if hosted[1].startswith("gpt") else "anthropic", None))
    for name, provider, url in places:
        from genai_prices.data_snapshot import get_snapshot

        with suppress(LookupError):
            yield get_snapshot().find_provider_model(name, None, provider, url)[1]


def cost_usd(
    model: str, base_url: str, usage: Usage, cache_write_tokens: int = 0, hour_write_tokens: int = 0
) -> float | None:
    """The list price of one request. `usage.input_tokens` includes what was read from and written to the cache.

    `hour_write_tokens` are those of `cache_write_tokens` that are kept for an hour.
    None if the table does not list this model at this host, or the endpoint reported no usable token counts.
    """
    if not _may_be_listed(base_url) or not usage.input_tokens:
        return None
    import genai_prices

    try:
        tokens = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=cache_write_tokens,
            cache_write_1h_tokens=hour_write_tokens,
            output_tokens=usage.output_tokens,
        )
        return float(genai_prices.calc_price(tokens, model, provider_api_url=base_url).total_price)
    except (LookupError, ValueError):
        return None


def _may_be_listed(base_url: str) -> bool:
    """Whether the host could be in the table, whose providers all use https and a public name."""
    parts = urlsplit(base_url)
    return parts.scheme == "https" and bool(
        re.search(r"\.(?!(local|localhost|internal)$)[a-z]+$", parts.hostname or "")
    )
