"""Where an endpoint is, and how to name it without its secrets."""

import re
from urllib.parse import unquote, urlsplit

from ..domain.errors import UsageError

OPENAI_URL = "https://api.openai.com/v1"


class Address:
    def __init__(self, base_url: str | None) -> None:
        url = (base_url or OPENAI_URL).strip()
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            parts, valid = urlsplit(""), False
        if not valid or not url.isprintable() or " " in url:
            raise UsageError(
                "The endpoint is not an http or https URL. "
                "Set --base-url or OPENAI_BASE_URL to one such as http://localhost:11434/v1."
            )
        self._parts = parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions"), fragment="")
        self.shown = self._parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
        self.secrets = [secret for secret in (unquote(parts.password or ""), parts.query) if secret]
        self.is_openai = self.shown == OPENAI_URL
        on_this_machine = re.fullmatch(r"localhost|::1|127(\.\d+){3}", parts.hostname or "")
        self.is_plain_local = parts.scheme == "http" and bool(on_this_machine)

    def url(self, path: str) -> str:
        return self._parts._replace(path=self._parts.path + path).geturl()
