"""Where an endpoint is, and how to name it and word its failures without any secret."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl, unquote, urlsplit

from ..domain.advice import Advice, Advised, Do
from ..domain.errors import ContextOverflowError, ModelError, OutputLimitError, SafetyStopError, UsageError
from ..domain.options import ANTHROPIC_ENDPOINT, OPENAI_ENDPOINT, is_web_address
from ..domain.states import Api
from .failures import MAX_RETRY_AFTER_S, AttemptError, Kind, asked_wait_s, asks_too_much

_MAX_SAID_CHARS = 300
_MAX_EXPLANATION_CHARS = 2000
_ERRORS = {Kind.OVERFLOW: ContextOverflowError, Kind.SAFETY: SafetyStopError, Kind.OUTPUT_LIMIT: OutputLimitError}
_ISSUERS = {"sk-ant-": "Anthropic", "sk-proj-": "OpenAI", "sk-svcacct-": "OpenAI", "sk-or-": "OpenRouter"}
_HEADER_NAME = re.compile(r"[A-Za-z0-9_.-]+")


class Address:
    def __init__(self, base_url: str | None, api: Api = Api.CHAT) -> None:
        url = (base_url or (ANTHROPIC_ENDPOINT if api is Api.MESSAGES else OPENAI_ENDPOINT)).strip()
        if not is_web_address(url) or " " in url:
            variable = "ANTHROPIC_BASE_URL" if api is Api.MESSAGES else "OPENAI_BASE_URL"
            raise UsageError(
                f"The endpoint is not an http or https URL. Set {variable} to one such as http://localhost:11434/v1.",
                advice=[Advice(Do.SET_ENDPOINT)],
            )
        parts = urlsplit(url)
        path = re.sub(r"/(chat/completions|responses|messages)$", "", parts.path.rstrip("/"))
        self.is_anthropic = parts.hostname == "api.anthropic.com"
        # By the anthropic SDK's custom, a base URL leaves the version out.
        if (api is Api.MESSAGES or self.is_anthropic) and not path.endswith("/v1"):
            path += "/v1"
        base = parts._replace(path=path, query="", fragment="")
        self.shown = base._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self.base = base.geturl()
        self.query = dict(parse_qsl(parts.query, keep_blank_values=True))
        self.secrets = [secret for secret in (unquote(parts.password or ""), parts.query) if secret]
        self.is_openai = self.shown == OPENAI_ENDPOINT
        on_this_machine = re.fullmatch(r"localhost|::1|127(\.\d+){3}", parts.hostname or "")
        self.is_plain_local = parts.scheme == "http" and bool(on_this_machine)


class Wording:
    def __init__(self, address: Address, *, key: str, key_name: str, key_note: str, headers: Mapping[str, str]) -> None:
        self._address = address
        self._url_variable = key_name.replace("API_KEY", "BASE_URL")
        self._key, self._key_name, self._key_note = key, key_name, key_note
        self._headers = headers
        self._issuer = next((name for start, name in _ISSUERS.items() if key.startswith(start)), None)
        self._secrets = [key, *address.secrets, *(value for value in headers.values() if len(value) >= 8)]

    def check_credentials(self) -> None:
        """Raises `UsageError` for a key or a header that cannot be sent, or a key that is another provider's."""
        if not (self._key.isascii() and self._key.isprintable()):
            raise UsageError(
                f"The key holds a line break or a character that is not ASCII. Set {self._key_name} again."
            )
        host = "OpenAI" if self._address.is_openai else "Anthropic" if self._address.is_anthropic else None
        if host and self._issuer not in (None, host):
            raise UsageError(
                f"{self._key_name} holds a key from {self._issuer}, so it was not sent to {host}. "
                f"Set it to a key from {host}, or choose a model and an endpoint of {self._issuer}."
            )
        for name, value in self._headers.items():
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                raise UsageError(f"The extra header {name!r} cannot be sent. Use printable ASCII on one line.")

    def error(self, failure: AttemptError, attempts: int) -> ModelError:
        sentences = [f"The endpoint {self._address.shown} {self.cause(failure)}."]
        advice = failure.advice if isinstance(failure.advice, Advised) else Advised(failure.advice)
        if attempts > 1:
            sentences.append(f"Gave up after {attempts} attempts.")
        if asks_too_much(failure):
            wait = f"{asked_wait_s(failure):,.0f} s"
            sentences.append(
                f"It asks for a wait of {wait}, over the limit of {MAX_RETRY_AFTER_S:g} s. Try again then."
            )
        elif failure.kind is Kind.KEY:
            sentences += [self._key_advice(), self._key_note]
        else:
            sentences.append(advice.cause.replace("OPENAI_BASE_URL", self._url_variable))
        text = self._scrub(" ".join(filter(None, sentences)))
        return _ERRORS.get(failure.kind, ModelError)(text, advice=advice.advice)

    def _key_advice(self) -> str:
        if not self._key:
            return f"No key was sent: set {self._key_name}."
        whose = f" It looks like a key from {self._issuer}." if self._issuer else ""
        return f"Check {self._key_name}, and that it may use this model.{whose}"

    def cause(self, failure: AttemptError) -> str:
        said = self.quote(failure.said, _MAX_EXPLANATION_CHARS if failure.kind is Kind.SAFETY else _MAX_SAID_CHARS)
        return f"{failure.cause}: {said}" if said else failure.cause

    def quote(self, said: str, most: int = _MAX_SAID_CHARS) -> str:
        """One short printable line. It is scrubbed before it is cut, or half a key could stay."""
        start = self._scrub(said)[: 10 * most]
        line = " ".join("".join(char if char.isprintable() else " " for char in start).split())
        return line.rstrip(".") if len(line) <= most else f"{line[:most]}…"

    def _scrub(self, text: str) -> str:
        for secret in filter(None, self._secrets):
            # A short stand-in such as "x" is hidden only as a word, or it would garble every message.
            pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
            text = re.sub(pattern, "[hidden]", text)
        return text
