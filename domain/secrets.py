"""Which files, settings and variables hold secrets. Nothing here reads a file."""

import os
import re

_SECRET_NAME = re.compile(
    r"""\.env([._-].*|~)? | .*\.env | \.envrc | \.dev\.vars | [._]netrc
      | \.(npmrc|pypirc|pgpass|htpasswd|git-credentials|vault-token|s3cfg|boto|dockercfg|my\.cnf)
      | id_(rsa|dsa|ecdsa|ed25519)([._-].*)? | .*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx)
      | .*\.(tfvars|tfstate)(\.json|\.backup)? | kubeconfig
      | \.?(credentials|secrets?) | (.*[._-])?(credentials|secrets?)\.(json|ya?ml|toml|ini|xml|csv|txt|properties)
      | (client_secret|service[_-]?account).*\.json""",
    re.VERBOSE | re.DOTALL,
)
_SECRET_PLACE = re.compile(
    r"(^|/)(\.ssh/|\.gnupg/|\.docker/config\.json$|\.kube/config$|gh/hosts\.yml$|\.?secrets/[^/.]+(\.txt)?$)"
)
_PUBLIC_NAME = re.compile(r"[._-](example|sample|template|dist|defaults?)(\.|$)|^(example|sample)\.|\.pub$")
SETTINGS_FILES = frozenset(
    {".npmrc", ".yarnrc", ".yarnrc.yml", ".pypirc", "pip.conf", "uv.toml", "bunfig.toml", "gradle.properties"}
    | {".claude.json"}
    | {"local.properties", "nuget.config", "auth.json", "token.json", ".mcp.json", "settings.local.json", "go.env"}
)
"""Each of these is a secret only if it holds one."""
# The header alone also appears in code that parses keys, so the start of a body must follow it.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn]){1,80}[A-Za-z0-9+/]|PuTTY-User-Key-File-\d: "
)
_PUBLIC_BLOCK = re.compile(r"-----BEGIN [A-Z0-9 ]{0,30}(CERTIFICATE|PUBLIC KEY)")
_LOGIN_IN_URL = re.compile(r"(?<=://)(?:[^\s/@:]{0,200}:(?!\$)[^\s/@]{1,2000}|[\w.~%-]{16,2000})@")
_CREDENTIAL = re.compile(
    r"""(?: token | secret | passw(?:or)?d | passphrase | _auth | authident | authorization | extraheader
          | (?:api|access|private|secret)[_-]?key )
        ["']?[ \t]{0,20}[=:>][ \t]{0,20}["']?
        (?! [$<{\[%^~] | (?:true|false|null|none)\b | \d+\.\d ) [^\s"']{4}""",
    re.VERBOSE | re.IGNORECASE,
)
_SECRET_VARIABLE = re.compile(
    r"TOKEN(?!IZER)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|WEBHOOK|APIKEY|_PWD$|(SSH|DB|PG|SQL)PASS"
    r"|(^|_)(KEYS?|PASS|PW|PIN|PAT|AUTH|DSN|SALT|JWT)(_|$)",
    re.IGNORECASE,
)
_HARMLESS_VARIABLE = re.compile(
    r""".*PATH | PWD | HOME | USER | LOGNAME | HOSTNAME | LANG(UAGE)? | LC_\w+ | TZ | (COLOR)?TERM | LS_COLORS | EMAIL
      | \w*FLAGS | \w+_(OPTS|OPTIONS|TOOLCHAIN|VERSION|TARGET) | PYTEST_ADDOPTS | PYTHON\w+ | CC | CXX | RUST_LOG
      | DJANGO_SETTINGS_MODULE | FLASK_APP | GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL|DATE) | CONDA_DEFAULT_ENV
      | (PIP|UV|NPM_CONFIG|PNPM|YARN|COREPACK|CARGO)_\w+ | GO(PROXY|PRIVATE|SUMDB|NOSUMDB|NOPROXY|TOOLCHAIN|DEBUG)""",
    re.VERBOSE | re.IGNORECASE,
)
_SWITCH = re.compile(r"|[01]|true|false|yes|no|on|off", re.IGNORECASE)
_NUMBER_OR_WORD = re.compile(r"v?\d{1,10}(\.\d{1,4}){0,3}[a-zA-Z]?|[A-Z]?[a-z_.-]{1,16}\d{0,2}|[A-Z_]{1,12}")


def holds_secrets(path: str) -> bool:
    """Whether a file of this name usually holds secrets."""
    path = path.lower()
    name = path.rstrip("/").rpartition("/")[2]
    return bool(_SECRET_NAME.fullmatch(name) or _SECRET_PLACE.search(path)) and not _PUBLIC_NAME.search(name)


def is_judged_by_content(path: str) -> bool:
    """Whether the name alone does not settle it, so that `content_is_secret` must."""
    name = path.lower().rpartition("/")[2]
    return name in SETTINGS_FILES or (name.endswith(".pem") and holds_secrets(path))


def content_is_secret(path: str, text: str) -> bool:
    """For a settings file, whether it holds a credential. For a `.pem`, whether it is more than certificates."""
    if path.lower().endswith(".pem"):
        return "PRIVATE KEY" in text or not _PUBLIC_BLOCK.search(text)
    return holds_credential(text)


def holds_private_key(text: str) -> bool:
    return ("PRIVATE KEY" in text or "PuTTY-" in text) and _PRIVATE_KEY.search(text) is not None


def holds_credential(text: str) -> bool:
    """Whether settings give a token or password itself, and not just a variable that holds it."""
    return bool(_LOGIN_IN_URL.search(text) or _CREDENTIAL.search(text)) or holds_private_key(text)


def without_credentials(text: str) -> str:
    """Line-based settings, less the logins in their addresses and the lines that give a token or password."""
    return "".join(line for line in _LOGIN_IN_URL.sub("", text).splitlines(True) if not _CREDENTIAL.search(line))


def names_a_secret(name: str) -> bool:
    return _SECRET_VARIABLE.search(name) is not None


def is_harmless_variable(name: str, value: str) -> bool:
    """Whether a sandboxed command may see it: it is known to be harmless, or holds a path, a number or a short word."""
    if holds_credential(value):
        return False
    if _SWITCH.fullmatch(value) or all(is_path(part) for part in value.split(":")):
        return True
    return not names_a_secret(name) and bool(_HARMLESS_VARIABLE.fullmatch(name) or _NUMBER_OR_WORD.fullmatch(value))


def is_path(value: str) -> bool:
    """A key in base64 can start with a slash too, so the first folder must exist."""
    top = value[1:].partition("/")[0]
    return value.startswith(("./", "../", "~/")) or (value.startswith("/") and os.path.isdir(f"/{top}"))
