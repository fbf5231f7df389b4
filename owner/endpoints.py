"""Chooses a thread's endpoint and protocol, and which key and headers may be sent there."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from ..domain.errors import UsageError
from ..domain.options import ANTHROPIC_ENDPOINT, OPENAI_ENDPOINT, EndpointSource, Options, checked_endpoint
from ..domain.settings import Settings
from ..domain.states import Api

_OPENAI_HOST = re.compile(r"(.+\.)?api\.openai\.com")
_AZURE_HOST = re.compile(r".+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)")
_BEDROCK_HOST = re.compile(r"bedrock-(runtime|mantle)[\w.-]*\.(amazonaws\.com|api\.aws)")
_BEDROCK_NAME = re.compile(r"(bedrock/)?(([\w-]+\.)?anthropic\.claude|arn:aws[\w-]*:bedrock:)", re.IGNORECASE)
"""Claude with or without a region, or any ARN: that of an application's inference profile does not name its model."""
_OPENAI_KEY = re.compile(r"sk-(proj|svcacct|admin)-|sk-.*T3BlbkFJ")
_ANTHROPIC_KEY = "sk-ant-"
_SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie|password", re.IGNORECASE)


@dataclass(frozen=True)
class Credentials:
    key_name: str
    """The environment variable that the key comes from."""
    key: str | None = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    note: str
    """Why a key or headers that are set are not sent."""


def _host(url: str | None) -> str:
    return (urlsplit(url or "").hostname or "").rstrip(".")


def _at_openai(url: str | None) -> bool:
    return bool(_OPENAI_HOST.fullmatch(_host(url)))


def _at_anthropic(url: str | None) -> bool:
    return _host(url) == _host(ANTHROPIC_ENDPOINT)


def _same(url: str | None, other: str | None) -> bool:
    return bool(url and other and url.removesuffix("/v1") == other.removesuffix("/v1"))


def _is_bedrock_name(model: str | None) -> bool:
    return bool(_BEDROCK_NAME.match(model or ""))


def _is_claude(model: str | None) -> bool:
    return (model or "").lower().startswith("claude-") or _is_bedrock_name(model)


def with_default_endpoint(settings: Settings, options: Options) -> Options:
    """Gives the options the endpoint that a new thread with their model would get."""
    named = settings.named_endpoint
    if (
        _is_bedrock_name(options.model)
        and settings.anthropic_endpoint
        and not _same(named, settings.anthropic_endpoint)
    ):
        named = None  # even Bedrock's own address for OpenAI's protocols serves no Claude
    if not _is_claude(options.model) or named not in (None, OPENAI_ENDPOINT):
        return replace(options, base_url=checked_endpoint(named or OPENAI_ENDPOINT, "The endpoint"))
    url = checked_endpoint(settings.anthropic_endpoint or ANTHROPIC_ENDPOINT, "ANTHROPIC_BASE_URL")
    url = url if url.endswith("/v1") or "?" in url else f"{url}/v1"  # Anthropic's own tools leave the /v1 out
    return replace(options, base_url=url, endpoint_source=EndpointSource.ANTHROPIC)


def with_flags(kept: Options, flags: Options) -> Options:
    """Lays flags over what a thread keeps.

    An endpoint that the model's name chose is forgotten when the model becomes the other provider's. A protocol is
    forgotten with its endpoint, and one that an endpoint pointed to also with its model.
    """
    model, url, source = flags.model or kept.model, kept.base_url, kept.endpoint_source
    to_anthropic = source is None and url == OPENAI_ENDPOINT and _is_claude(model)
    from_anthropic = source is EndpointSource.ANTHROPIC and not _is_claude(model)
    if (url and flags.base_url != url) if flags.base_url else (to_anthropic or from_anthropic):
        kept = replace(kept, base_url=None, endpoint_source=None, api=None, api_from_flag=None)
    elif model != kept.model and not kept.api_from_flag:
        kept = replace(kept, api=None)
    if kept.endpoint_source is EndpointSource.ANTHROPIC and _is_claude(model):
        flags = replace(flags, endpoint_source=None)  # naming the same endpoint again does not change whose it is
    return flags.over(kept)


def api_of(settings: Settings, options: Options) -> Api:
    """`--api`, then INTERLOCK_API, then the endpoint's own. An endpoint that refused Chat is not asked for it again."""
    if options.api and (options.api_from_flag or settings.api in (None, Api.CHAT)):
        return options.api
    if settings.api:
        return settings.api
    url = options.base_url or ""
    if _AZURE_HOST.fullmatch(_host(url)):  # the address of one deployment serves only Chat Completions
        path = urlsplit(url).path
        return Api.MESSAGES if "/anthropic" in path else Api.CHAT if "/deployments/" in path else Api.RESPONSES
    if _BEDROCK_HOST.fullmatch(_host(url)) and "/anthropic" in urlsplit(url).path:
        return Api.MESSAGES
    return Api.RESPONSES if _at_openai(url) else Api.MESSAGES if _is_anthropics(settings, options) else Api.CHAT


def _is_anthropics(settings: Settings, options: Options) -> bool:
    """True for Anthropic's host, and for one that ANTHROPIC_BASE_URL names or named when the thread began."""
    url = options.base_url
    if _at_anthropic(url) or _at_openai(url):
        return _at_anthropic(url)
    named = _same(url, settings.anthropic_endpoint) and not _same(url, settings.named_endpoint)
    return named or options.endpoint_source is EndpointSource.ANTHROPIC


def credentials(settings: Settings, options: Options, flag_url: str | None) -> Credentials:
    """Raises `UsageError` if a provider's own host would get no key, the other provider's, or a name of Bedrock's."""
    if _is_bedrock_name(options.model) and (_at_openai(options.base_url) or _at_anthropic(options.base_url)):
        raise UsageError(
            f"{options.model} is a name at Amazon Bedrock, so nothing was sent to {_host(options.base_url)}. Set "
            "ANTHROPIC_BASE_URL to https://bedrock-runtime.REGION.amazonaws.com/anthropic, and ANTHROPIC_API_KEY to a "
            "Bedrock API key."
        )
    url, name, key, named = options.base_url, "OPENAI_API_KEY", settings.key, settings.named_endpoint
    if _is_anthropics(settings, options):
        # OPENAI_BASE_URL may name Anthropic's host, with Anthropic's key in OPENAI_API_KEY.
        borrows = _at_anthropic(url) and (key or "").startswith(_ANTHROPIC_KEY) and not settings.anthropic_key
        if not borrows:
            name, key = "ANTHROPIC_API_KEY", settings.anthropic_key
            named = named if _same(url, named) else settings.anthropic_endpoint
    names_another = bool(named) and not _same(url, named) and url != flag_url
    is_named = url == flag_url or _same(url, named or with_default_endpoint(settings, options).base_url)
    sends_headers = is_named or (options.endpoint_source is EndpointSource.FLAG and not names_another)
    withheld = ["key"] * bool(key and names_another) + ["extra headers"] * bool(
        settings.extra_headers and not sends_headers
    )
    note = ""
    if withheld:
        verb = "was" if withheld == ["key"] else "were"
        note = (
            f"The {' and the '.join(withheld)} {verb} held back, because this thread uses "
            f"{url} and the environment now names another endpoint. Say with --base-url which one to use."
        )
    if names_another and key:
        key = None
        if _at_openai(url) or _at_anthropic(url):
            raise UsageError(note)
    _check_key(settings, options, name, key or "")
    headers = dict(settings.extra_headers) if sends_headers else {}
    for header in [each for each in headers if _is_for_another_host(settings, options, each)]:
        del headers[header]
        note += f" The extra header {header} was held back, because it seems to hold a key for another host."
    if sends_headers:
        headers |= _sdk_headers(settings, options)
    return Credentials(name, key, headers, note.strip())


def _sdk_headers(settings: Settings, options: Options) -> dict[str, str]:
    """Those of the variable that this provider's SDK reads. They override neither the key nor an extra header."""
    variable = "ANTHROPIC_CUSTOM_HEADERS" if _is_anthropics(settings, options) else "OPENAI_CUSTOM_HEADERS"
    lines = (line.split(":", 1) for line in settings.environment.get(variable, "").split("\n") if ":" in line)
    taken = {"authorization", *map(str.lower, settings.extra_headers)}
    return {name.strip(): value.strip() for name, value in lines if name.strip().lower() not in taken}


def _is_for_another_host(settings: Settings, options: Options, header: str) -> bool:
    """One table of headers serves every model, so a change of model must not take a key in it to the other provider."""
    url, words = options.base_url, re.findall(r"[\w-]+", settings.extra_headers[header])
    if _at_anthropic(url):
        return any(_OPENAI_KEY.match(word) for word in words)
    if not _at_openai(url):
        return False  # a gateway may take any provider's key
    is_chosen = _at_openai(settings.named_endpoint) or options.endpoint_source is EndpointSource.FLAG
    for_a_gateway = bool(settings.anthropic_endpoint and not is_chosen and _SECRET_HEADER.search(header))
    return for_a_gateway or any(word.startswith(_ANTHROPIC_KEY) for word in words)


def _check_key(settings: Settings, options: Options, name: str, key: str) -> None:
    url = options.base_url
    if _at_openai(url) and key.startswith(_ANTHROPIC_KEY):
        raise UsageError(
            f"{name} holds a key of Anthropic's, which is not sent to OpenAI. "
            "Put it in ANTHROPIC_API_KEY and name a claude-* model, or set a key of OpenAI's."
        )
    if _at_anthropic(url) and _OPENAI_KEY.match(key):
        raise UsageError(
            f"{name} holds a key of OpenAI's, which is not sent to Anthropic. "
            "Put it in OPENAI_API_KEY and name one of OpenAI's models, or set a key of Anthropic's."
        )
    if not key and _at_anthropic(url):
        raise UsageError(f"No key is set for {options.model}, which is asked for at Anthropic. Set {name}.")
    if not key and _at_openai(url):
        other = " ANTHROPIC_API_KEY is used only for a claude-* model." if settings.anthropic_key else ""
        raise UsageError(f"No key is set. Set {name}, or name another endpoint with OPENAI_BASE_URL.{other}")
