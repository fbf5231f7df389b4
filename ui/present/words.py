"""Counts, costs and the sentences for events that several front ends report."""

from collections.abc import Mapping
from typing import Any

from ...domain import events

MAX_LISTED = 200
"""How many effects or paths a text front end lists before it says how many more there are."""
REPLY_DROPPED = "(That reply was dropped.)"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(cost: float) -> str:
    return f"${cost:,.2f}" if cost >= 1 or cost == 0 else f"${cost:.3f}" if cost >= 0.001 else "under $0.001"


def usage_words(usage: Mapping[str, Any]) -> str:
    requests = counted(usage["requests"], "model request")
    if not usage["input_tokens"]:
        return requests
    taken = f"{usage['input_tokens']:,} tokens in ({usage['cached_tokens']:,} cached)"
    cost = "" if usage.get("cost_usd") is None else f", {dollars(usage['cost_usd'])}"
    return f"{requests}, {taken}, {usage['output_tokens']:,} out{cost}"


def retry_words(event: events.Retrying) -> str:
    return f"{event.why.rstrip('.')}. Retrying in {event.delay_s:.1f} s (attempt {event.attempt})."


def rewound_words(event: events.Rewound) -> str:
    runs = counted(len(event.runs), "run")
    return f"The model sees {runs} again." if event.redo else f"Rewound: the model no longer sees {runs}."
