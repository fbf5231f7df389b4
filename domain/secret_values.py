"""Which values in a secret file or variable are secrets, and distinct enough to be masked wherever they appear."""

import base64
import configparser
import csv
import io
import json
import re
import shlex
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any, cast
from urllib.parse import unquote

from .masks import key_spans
from .secrets import holds_secrets, is_path, names_a_secret

_NAMES_A_PASSWORD = re.compile(r"token|secret|pass|pwd?\b|(api|access|private|license)_?key", re.IGNORECASE)
_NAMES_NO_SECRET = re.compile(
    r"""(^|_) ( name | user(name)? | (?<!secret_)ids? | arn | sha\d* | commit | rev(ision)? | version | path | file
              | dir | host(name)? | domain | region | bucket | type | algorithm | prefix | header | model | provider
              | ttl | timeout | expir[a-z]+(_in)? | lifetime | issuer | audience | scopes? | email | image | method
              | backend ) $
      | publi(c|shable) | certificate""",
    re.VERBOSE | re.IGNORECASE,
)
_PLACEHOLDER = re.compile(
    r"\$\{.*|\$\(.*|\$[A-Z_]+|<.*>|\{\{.*|\[secret\]|%\w+%"
    r"|(change|replace)[_ -]?(me|this|it)\D*|your[_ -]\D*|.*x{6}|\W+",
    re.IGNORECASE,
)
_WORD_OR_NUMBER = re.compile(r"[A-Z]?[a-z]{1,12}|[A-Z]{1,12}|[\d.]{1,9}[a-z]{0,2}")
_LOGIN = re.compile(r"://([^\s/@:]{0,2000}+)(?::([^\s/]{1,2000}))?@([\w.-]*)")
_PARAMETER = re.compile(r"(?<![^?&;\s])([\w-]{1,40})=([^&;\s]+)")
_SCHEME = re.compile(r"(?:[\w-]+: *)?(?:bearer|basic|token) +(\S+)|[\w-]*(?:token|key): *(\S+)", re.IGNORECASE)
_RUN = re.compile(r"[A-Za-z0-9]{12,}")
_CHANGE = re.compile(r"[A-Za-z](?=\d)|\d(?=[A-Za-z])|[a-z](?=[A-Z][A-Z\d]|[A-Z][a-z][A-Z\d])")
_COMMENT_MARK = re.compile(r"^[ \t]*+[#;]++", re.MULTILINE)
_ANY_SETTING = re.compile(r"""(?<![\w.-])([\w.-]++)["']?[ \t]*+[:=>][ \t]*+["']?([^\s"'<,]++)""")
_SETTINGS_NAME = re.compile(r"\.?[^.]+|.*\.(json|ya?ml|toml|ini|cfg|cnf|conf|config|properties|worktree)")
_SHORTEST_KEY_LINE = 16


def looks_random(value: str) -> bool:
    """Whether a program made it up, which tells a real token from a placeholder that a person wrote."""
    return any(len(_CHANGE.findall(run)) >= 4 for run in _RUN.findall(value))


def secrets_of_setting(name: str, value: str) -> Iterator[str]:
    """The secrets in one value. Ports, words, paths, names and addresses without a login are not secrets."""
    name, value = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name), value.strip()
    if keys := _key_lines(value):
        yield from keys
    elif value.startswith("{") and (inner := _parsed("inner.json", value)):
        yield from (secret for pair in inner for secret in secrets_of_setting(*pair))
    elif "\n" in value:
        yield from (secret for line in value.splitlines() for secret in secrets_of_setting(name, line))
    elif "://" in value or re.search(r"(?i)[; ](password|pwd|\w*key)=", value):
        yield from _logins(value)
        for parameter, given in _PARAMETER.findall(value):
            yield from [given] * _is_secret(parameter, given)
        if names_a_secret(name) or "hook" in value:
            yield from (part for part in re.split("[/?]", value)[3:] if len(part) >= 16 and looks_random(part))
    elif header := _SCHEME.fullmatch(value):
        yield from secrets_of_setting("auth_token", header[1] or header[2])
    elif _is_secret(name, value):
        yield value
        if "auth" in name.lower():
            with suppress(ValueError):
                password = base64.b64decode(value, validate=True).decode().partition(":")[2]
                yield from [password] * _is_secret("password", password)


def _is_secret(name: str, value: str) -> bool:
    if len(value) < 6 or _NAMES_NO_SECRET.search(name) or _PLACEHOLDER.fullmatch(value) or is_path(value):
        return False
    if looks_random(value):
        return names_a_secret(name) or (len(value) >= 16 and not re.search(r"\s|\.[a-z]{2,4}(:\d+)?$", value))
    if not names_a_secret(name) or _WORD_OR_NUMBER.fullmatch(value) or re.fullmatch(r"[\w./-]+\.(json|pem|key)", value):
        return False
    return bool(_NAMES_A_PASSWORD.search(name) or len(value) >= 20 or (len(value) >= 8 and re.search(r"\d", value)))


def _logins(text: str) -> Iterator[str]:
    for user, password, host in _LOGIN.findall(text):
        if len(user) >= 16 and (looks_random(user) or not password):
            yield user
        if _is_secret("password", unquote(password)):
            yield from (password, unquote(password))
        elif password and re.search(r"\.[a-z]", host) and not _PLACEHOLDER.fullmatch(password):
            yield f":{password}@"


def _key_lines(text: str) -> list[str]:
    lines = (line for start, end in key_spans(text) for line in text[start:end].split())
    return [line for line in lines if len(line) >= _SHORTEST_KEY_LINE]


def secrets_of_file(name: str, text: str) -> set[str]:
    found = set(_key_lines(text))
    if found and text.lstrip().startswith("-----"):
        return found
    name, text = name.lower(), re.sub(r"\r\n?", "\n", text)
    pairs = _parsed(name, text)
    if pairs is None:  # a file with a mistake in it still holds its secrets
        pairs = _ANY_SETTING.findall(text)
    comments = (line[mark.end() :] for line in text.split("\n") if (mark := _COMMENT_MARK.match(line)))
    pairs += (pair for line in comments if "=" in line or ":" in line for pair in _ANY_SETTING.findall(line))
    values = {secret for pair in pairs for secret in secrets_of_setting(*pair)}
    if not (holds_secrets(name) or _SETTINGS_NAME.fullmatch(name)):  # in code, `token = new_token()` is no secret
        values = set(filter(looks_random, values))
    return found | values | set(_logins(text))


def _parsed(name: str, text: str) -> list[tuple[str, str]] | None:
    """A file's names and values, or None if it is not in the format that its name suggests."""
    import yaml
    from dotenv.parser import parse_stream

    with suppress(ValueError, RecursionError, yaml.YAMLError, configparser.Error, csv.Error):
        if name.endswith((".json", ".tfstate", ".tfstate.backup", ".dockercfg")):
            return _leaves(json.loads(text))
        if name.endswith((".yml", ".yaml", "kubeconfig")):
            return _leaves(list(yaml.load_all(text, yaml.BaseLoader)))
        if name.endswith(".toml"):
            return _leaves(tomllib.loads(text))
        if name.endswith(".csv"):
            return _leaves(list(csv.DictReader(io.StringIO(text))))
        if name.endswith((".ini", ".cnf", ".pypirc", ".s3cfg", ".boto", "pip.conf")):
            parser = configparser.RawConfigParser(strict=False, allow_no_value=True, inline_comment_prefixes=("#", ";"))
            parser.read_string("\n".join(["[DEFAULT]", *map(str.strip, text.split("\n"))]))
            return [(key, (value or "").strip("\"'")) for part in parser.values() for key, value in part.items()]
        if name.endswith("netrc"):
            return [pair for pair in pairwise(shlex.split(text)) if pair[0] == "password"]
        if name.endswith(".pgpass"):
            rows = csv.reader(io.StringIO(text), delimiter=":", escapechar="\\", quoting=csv.QUOTE_NONE)
            return [("password", ":".join(row[4:])) for row in rows]
        if re.fullmatch(r"[^\s=]+=?=?", token := text.strip()) and not re.fullmatch(r"[A-Z_]+=|.*://.*", token):
            return [("secret", token)]
        settings = list(parse_stream(io.StringIO(text)))
        others = "".join(one.original.string for one in settings if one.error or one.value is None)
        return [(one.key, one.value) for one in settings if one.key and one.value] + _ANY_SETTING.findall(others)
    return None


def _leaves(document: object) -> list[tuple[str, str]]:
    """Each text in a document, with its key. What YAML's aliases repeat is visited once."""
    found, pending, seen = list[tuple[str, str]](), [("", document)], set[int]()
    while pending:
        name, value = pending.pop()
        if isinstance(value, str):
            found.append((name, value))
        elif id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, dict):
                items = cast(dict[Any, Any], value).items()
                pending += ((name if key == "value" else str(key), one) for key, one in items)
            elif isinstance(value, list):
                pending += ((name, one) for one in cast(list[Any], value))
    return found
