"""Why an attempt failed, what to tell the reader, and whether and when another attempt follows."""

import html
import json
import math
import random
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto
from typing import Any

from ..domain.advice import Advice, Advised, Do
from ..domain.options import DEFAULT_EFFORT
from .values import Json, as_count, as_list, as_object, as_text, parse_object

TRY_AGAIN = "Try again, or check the provider's status."
OTHER_MODEL = Advice(Do.SET_MODEL, "NAME")
_OTHER_API = Advice(Do.SET_API, "PROTOCOL")
CHECK_URL = Advised("Check OPENAI_BASE_URL; it usually ends in /v1.", Advice(Do.SET_ENDPOINT))
CHECK_API = Advised("It may speak chat, responses or messages.", _OTHER_API)
CHECK_TOOLS = Advised(
    "Choose a model that supports tool calls, or turn them on in the server "
    "(llama.cpp: --jinja; vLLM: --enable-auto-tool-choice).",
    OTHER_MODEL,
)
SAFETY_CODES = (
    "misalignment_policy_violation",
    "cyber_policy",
    "bio_policy",
    "content_filter",
    "content_policy_violation",
    "image_content_policy_violation",
)
AFTER_SAFETY_STOP = (
    "It was not sent again. Compare what the run did with what you asked for before you give another task. "
    "If the block is a mistake, tell the provider."
)
OUTPUT_LIMIT = re.compile(r"max_(completion_|output_|new_)?tokens|output (token|limit)", re.IGNORECASE)

_UNEXPLAINED = Advised(
    "If the thread is long, set INTERLOCK_CONTEXT_TOKENS to the model's context size. "
    "Otherwise the endpoint may speak another protocol.",
    _OTHER_API,
    Advice(Do.CHECK_SETUP),
)
_OVERFLOW = re.compile(
    r"context[_ ](length|size|window)[_ ](has been |was )?exceeded|exceed_context_size"
    r"|maximum (context|prompt|model) length|(prompt|input)( \(.{0,40}\))?( is)? too long"
    r"|(exceeds?|exceeded|longer than|greater than).{0,50}context (length|size|window|limit)"
    r"|input token count.{0,40}exceeds|exceeded model token limit|reduce the length of the messages",
    re.IGNORECASE,
)
_LIKE_OVERFLOW = re.compile(
    r"too many (\w+ ){0,2}tokens"
    r"|(context|conversation|history|messages?|request|payload|string|prompt|input|sequence)( is| are)?"
    r" too (long|large|big)|(context|window) is full|reduce (the|your) (prompt|input)|>=? n_ctx"
    r"|(messages?|request|payload) (size|length).{0,30}exceed"
    r"|\b(tokens?|context|(input|prompt|sequence) (length|size))\b.{0,60}"
    r"(exceed|overflow|(must|should) be (<=|less|at most|\[)|(over|above|beyond) the|limit reached|not fit)"
    r"|(exceed|not fit|more than|longer than|(over|above|beyond) the).{0,60}\b(tokens?|context|max_seq_len|n_ctx)\b",
    re.IGNORECASE,
)
_EFFORT = re.compile(r"effort|thinking level|not support (thinking|reasoning)", re.IGNORECASE)
_ALWAYS_THINKS = re.compile(r"between_tools|thinking\.type|disabled.{0,40}thinking|thinking.{0,40}disabled")
_NO_TOOLS = re.compile(
    r"not support (tool|function)|no endpoints found that support tool|--jinja|--enable-auto-tool-choice"
    r"|(tools|tool use|(tool|function) call(s|ing)) (is|are) not (supported|enabled)",
    re.IGNORECASE,
)
_NO_MODEL = re.compile(
    r"model.{0,80}(not[ _](be )?found|not exist|not a valid|shut down"
    r"|(been|is|was) (deprecated|retired|decommissioned))|(unknown|invalid|no such) model",
    re.IGNORECASE,
)
_OTHER_PROTOCOL = re.compile(
    r"(unknown|unsupported|unrecognized|missing required) (parameter|field)\W+(input|messages|instructions|system)'"
    r"|\b(input|messages)\W+(field )?(is )?required",
    re.IGNORECASE,
)
_WAIT = re.compile(
    r"(?:(?:retry|try again|resets?) (?:in|after)|wait(?: for)?|retryDelay\W+) ?((?:\d+(?:\.\d+)? ?[a-z]+ ?){1,3})",
    re.IGNORECASE,
)
_UNIT_S = {
    "ms": 0.001,
    "millisecond": 0.001,
    "s": 1,
    "sec": 1,
    "second": 1,
    "m": 60,
    "min": 60,
    "minute": 60,
    "h": 3600,
    "hour": 3600,
}
_PER_MINUTE = re.compile(r"(per|this|a|/)[ _-]?min(ute)?(?-i:(?![a-z]))|\b[TR]PM\b", re.IGNORECASE)
_STATUS_OF = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "slow_down": 429,
    "too_many_requests": 429,
}
_PASSES = re.compile(
    r"server.?(error|had|is)|api_error|internal|upstream|provider|overload|capacity|busy|unavailable|time.?out"
    r"|timed out|temporar|connect|interrupt|terminated|(?<!not )(?<!n't )(try again|retry)",
    re.IGNORECASE,
)
"""What an error inside a stream, which has no status, says if another attempt may succeed."""
_SPEND_LIMIT = re.compile(r"spend(ing)?[_ ](limit|cap)|billing_(error|hard_limit)|API usage limits", re.IGNORECASE)
_NO_CREDIT = re.compile(r"insufficient[_ ](quota|balance|credits)|credit balance is too low", re.IGNORECASE)
_BAD_KEY = re.compile(r"invalid_api_key|authentication_error|API key not valid|incorrect API key", re.IGNORECASE)
_OPTIONAL_PART = re.compile(r"anthropic.beta|beta (header|flag)|cache_control|\bttl\b", re.IGNORECASE)
"""A gateway may forbid these with a 403, which is then no fault of the key."""
FIRST_DELAY_S = 0.5
MAX_DELAY_S = 8.0
MAX_RETRY_AFTER_S = 120.0
UNREACHABLE_S = 10.0
RATE_LIMIT_DELAYS_S = (1.0, 4.0, 15.0, 45.0)
"""The least waits after a 429 with no Retry-After. Most limits are per minute, and together these outlast one."""


class Kind(Enum):
    PASSING = auto()
    STALLED = auto()
    UNREACHABLE = auto()
    REFUSED = auto()
    """The endpoint did not accept something in the request."""
    KEY = auto()
    OVERFLOW = auto()
    NO_CREDIT = auto()
    SAFETY = auto()
    """The provider's safety checks blocked it. It is never sent again, changed or not."""
    OUTPUT_LIMIT = auto()
    FINAL = auto()


_RETRIED = (Kind.PASSING, Kind.STALLED, Kind.UNREACHABLE)
_NEVER_RETRIED = (Kind.SAFETY, Kind.NO_CREDIT, Kind.OVERFLOW)


@dataclass(eq=False)
class AttemptError(Exception):
    """One attempt's failure. It never leaves this room: `Endpoint` retries or raises `ModelError`."""

    kind: Kind
    cause: str
    """Completes the sentence "The endpoint ..."."""
    advice: str = TRY_AGAIN
    said: str = ""
    """Words from outside, of any length. They may hold the key."""
    status: int = 0
    retry_after_s: float | None = None
    least_wait_s: float = 0
    """The wait that a rate limit's words call for, where no header names one."""
    code: str = ""
    """The provider's name for the error."""
    should_retry: bool | None = None
    """The endpoint's own word on that, as in the header `x-should-retry`. Without it, the kind decides."""

    def heed(self, headers: Mapping[str, str]) -> None:
        """Takes what the response's headers say about this failure."""
        self.retry_after_s = retry_after(headers)
        if (verdict := headers.get("x-should-retry", "").lower()) in ("true", "false"):
            self.should_retry = verdict == "true"
        if self.kind is Kind.SAFETY and (request_id := headers.get("x-request-id") or headers.get("request-id")):
            self.said += f" (request {request_id})"


def not_a_stream(content: str) -> AttemptError:
    what = "a web page" if content.lstrip().startswith("<") else "something else"
    return AttemptError(Kind.FINAL, f"sent {what} in place of a model's reply", CHECK_URL, _words_of(content))


def safety_stop(explanation: str, *labels: str) -> AttemptError:
    """`labels` are the provider's code and category."""
    said = ": ".join(filter(None, (", ".join(filter(None, labels)), explanation)))
    return AttemptError(Kind.SAFETY, "blocked the work with its safety checks", AFTER_SAFETY_STOP, said)


def too_large(limit: str) -> AttemptError:
    advice = Advised("Ask for the work in smaller parts.", OTHER_MODEL)
    return AttemptError(Kind.FINAL, f"sent a reply over the limit of {limit}", advice)


def from_response(status: int, headers: Mapping[str, str], content: str) -> AttemptError:
    """The failure that an HTTP status other than 2xx stands for."""
    if 300 <= status < 400:
        advice = "Redirects are not followed, to protect the key. If you trust that address, use it as the endpoint."
        return AttemptError(Kind.FINAL, f"answered with a redirect ({status})", advice, headers.get("location", ""))
    # Gemini wraps its error in a list.
    body = parse_object(content.strip().removeprefix("[").removesuffix("]"))
    error = _classify(status, body or {}, _message_in(body) if body else _words_of(content))
    error.cause += f" (HTTP {status})"
    error.heed(headers)
    return error


def from_chunk(chunk: Json) -> AttemptError:
    """The failure that an error object stands for, when it came with status 200."""
    details = as_object(chunk.get("error")) or chunk
    code = str(details.get("code"))
    status = int(code) if re.fullmatch(r"[45]\d\d", code) else as_count(details.get("status_code"))
    status, said = status or _STATUS_OF.get(code) or _STATUS_OF.get(str(details.get("type"))), _message_in(chunk)
    if status:
        return _classify(status, chunk, said)
    error = _classify(400, chunk, said)
    if error.kind is Kind.REFUSED and error.advice is _UNEXPLAINED:
        error.cause, error.advice = "reported an error in its reply", TRY_AGAIN
        # It stays a refusal, so that a request that can be mended is mended first.
        error.should_retry = bool(_PASSES.search(f"{code} {details.get('type')} {said[:2000]}"))
    return error


def _classify(status: int, body: Json, said: str) -> AttemptError:
    details = as_object(body.get("error")) or body
    code = as_text(as_object(details.get("details")).get("error_code") or details.get("code"))
    clues = f"{code} {details.get('type')} {said[:2000]}"
    # A gateway may pass the provider's error on inside its own message.
    if blocked := next((one for one in SAFETY_CODES if re.search(rf"\b{one}\b", clues)), None):
        more = as_object(details.get("misalignment"))
        explanation = f"{said} {as_text(more.get('detailed_explanation'))}".strip()
        return safety_stop(explanation, blocked, as_text(more.get("error_type")))
    if _SPEND_LIMIT.search(clues):
        verdict = Kind.NO_CREDIT, "reports that a spend limit is reached", "Raise the account's limit, or wait for it."
    elif status == 402 or _NO_CREDIT.search(clues):
        verdict = Kind.NO_CREDIT, "reports no credit or quota left", "Check the account's billing and limits."
    elif status == 401 or (status == 403 and not _OPTIONAL_PART.search(clues)) or _BAD_KEY.search(clues):
        verdict = Kind.KEY, "refused access", ""
    elif status == 429 and "request too large" not in clues.lower():
        wait_s = _wait_in(f"{said[:2000]} {str(body)[:8000]}")
        advice = "Wait a little, then try again."
        return AttemptError(Kind.PASSING, "is limiting requests", advice, said, status, least_wait_s=wait_s)
    elif status in (413, 429) or _OVERFLOW.search(clues) or (status in (400, 422) and _is_like_overflow(clues)):
        advice = "Set INTERLOCK_CONTEXT_TOKENS to the model's context size, or start a new thread."
        verdict = Kind.OVERFLOW, "refused the request as too long", advice
    elif _NO_TOOLS.search(clues):
        verdict = Kind.REFUSED, "takes no tools for this model", CHECK_TOOLS
    elif status in (408, 409) or (status >= 500 and status != 501):
        verdict = Kind.PASSING, "failed", TRY_AGAIN
    elif status in (404, 405, 501):
        advice = Advised(f"Check the model's name. {CHECK_URL.cause}", OTHER_MODEL, *CHECK_URL.advice, _OTHER_API)
        verdict = Kind.FINAL, "has no such model or path", advice
    else:
        verdict = Kind.REFUSED, "refused the request", _advice_on_refusal(clues)
    return AttemptError(*verdict, said=said, status=status, code=code)


def _is_like_overflow(clues: str) -> bool:
    about_a_tool = "tools" in clues and "token" not in clues
    return bool(_LIKE_OVERFLOW.search(clues)) and not OUTPUT_LIMIT.search(clues) and not about_a_tool


def _advice_on_refusal(clues: str) -> str:
    if _ALWAYS_THINKS.search(clues):
        return Advised("This model cannot turn its thinking off.", Advice(Do.SET_EFFORT, "low"))
    if _EFFORT.search(clues):
        return Advised("This model does not take that effort.", Advice(Do.SET_EFFORT, DEFAULT_EFFORT))
    if OUTPUT_LIMIT.search(clues):
        return "Set INTERLOCK_MAX_OUTPUT_TOKENS to a limit that this model takes."
    if _NO_MODEL.search(clues):
        return Advised("Check the model's name, and that it is still offered.", OTHER_MODEL)
    return CHECK_API if _OTHER_PROTOCOL.search(clues) else _UNEXPLAINED


def _wait_in(words: str) -> float:
    """The wait that a rate limit's body names. For a limit per minute that names none, a third of a minute."""
    if named := _WAIT.search(words):
        amounts = re.findall(r"([\d.]+) ?([a-z]+)", named[1].lower())
        if wait_s := sum(float(n) * (_UNIT_S.get(unit) or _UNIT_S.get(unit[:-1], 0)) for n, unit in amounts):
            return wait_s
    return 20 if _PER_MINUTE.search(words) else 0


def _message_in(body: Json) -> str:
    details = as_object(body.get("error")) or body
    found: Any = details.get("message") or details.get("detail") or body.get("error") or body
    if problems := as_list(as_object(found).get("detail") or found):
        # A validation error echoes the request under `input`, and the user's words must not count as clues.
        found = [{k: v for k, v in as_object(item).items() if k != "input"} or item for item in problems]
    message = _words_of(found) if isinstance(found, str) else json.dumps(found, ensure_ascii=False)
    # OpenRouter keeps the provider's own words apart.
    more = _words_of(as_text(as_object(details.get("metadata")).get("raw")))
    param = as_text(details.get("param"))
    return " ".join(filter(None, (message, more, "" if param in message else f"({param})")))


def _words_of(content: str) -> str:
    """The readable text of an error's body. Of a web page, only the title."""
    if not content.lstrip().startswith("<") and "<html" not in content[:2000].lower():
        return content
    title = re.search(r"<title[^<>]*>([^<]*)", content, re.IGNORECASE)
    return html.unescape(title[1]) if title else ""


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The wait in seconds that a response asks for, if it names one that can be read."""
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1)):
        try:
            wait_s = float(headers.get(name, "")) * unit_s
        except ValueError:
            continue
        if math.isfinite(wait_s) and wait_s >= 0:
            return wait_s
    try:
        date = parsedate_tz(headers.get("retry-after", ""))
        return max(0, mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None


class Backoff:
    """The waits between the attempts of one request."""

    def __init__(self, attempts: int) -> None:
        self.failures = 0
        self._attempts = attempts
        self._next_s = FIRST_DELAY_S
        self._unreachable_s = 0.0
        self._stalled = False
        self._rate_limit_delays_s = iter(RATE_LIMIT_DELAYS_S)

    def delay_after(self, failure: AttemptError, took_s: float) -> float | None:
        """The seconds until the next attempt, or None to give up. `took_s` is how long the failed attempt lasted."""
        self.failures += 1
        if self.failures >= self._attempts or not _may_pass(failure) or asks_too_much(failure):
            return None
        if failure.kind is Kind.STALLED:
            # A request that is given up may be billed in full, so it is repeated only once.
            if self._stalled:
                return None
            self._stalled = True
        # The jitter keeps threads that failed together from coming back together.
        delay_s = self._next_s * random.uniform(0.8, 1)
        self._next_s = min(2 * self._next_s, MAX_DELAY_S)
        if failure.status == 429:
            delay_s = next(self._rate_limit_delays_s, RATE_LIMIT_DELAYS_S[-1]) * random.uniform(1, 1.1)
        if failure.kind is not Kind.UNREACHABLE:
            self._unreachable_s = 0
            return max(delay_s, failure.least_wait_s) if failure.retry_after_s is None else failure.retry_after_s
        self._unreachable_s += took_s + delay_s
        return delay_s if self._unreachable_s + took_s <= UNREACHABLE_S else None


def _may_pass(failure: AttemptError) -> bool:
    if failure.should_retry is None:
        return failure.kind in _RETRIED
    return failure.should_retry and failure.kind not in _NEVER_RETRIED


def asks_too_much(failure: AttemptError) -> bool:
    return _may_pass(failure) and asked_wait_s(failure) > MAX_RETRY_AFTER_S


def asked_wait_s(failure: AttemptError) -> float:
    return failure.least_wait_s if failure.retry_after_s is None else failure.retry_after_s
