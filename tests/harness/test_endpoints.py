"""The public endpoints are only chosen here. Nothing is sent to them."""

import json
from dataclasses import replace

import pytest

from interlock import UsageError, load_settings
from interlock.domain.options import ANTHROPIC_ENDPOINT, OPENAI_ENDPOINT, EndpointSource, Options
from interlock.domain.plain import plain
from interlock.domain.states import Api
from interlock.owner.config import HarnessConfig
from interlock.owner.endpoints import credentials

OPENAI_KEY, ANTHROPIC_KEY = "sk-proj-0123456789", "sk-ant-0123456789"
KEYS = {"OPENAI_API_KEY": OPENAI_KEY, "ANTHROPIC_API_KEY": ANTHROPIC_KEY}
PROXY, AZURE = "http://127.0.0.1:9/v1", "https://shop.openai.azure.com/openai"
HEADERS = {"INTERLOCK_EXTRA_HEADERS": '{"x-team": "red"}'}


class Thread:
    """Keeps its options from one command to the next, as the store does."""

    def __init__(self, **stored):
        self.options = Options.from_json(stored)

    def command(self, env, **flags):
        """The endpoint, protocol and key that a command with this environment and these flags would use."""
        flags |= {"endpoint_source": EndpointSource.FLAG} if "base_url" in flags else {}
        flags |= {"api_from_flag": True} if "api" in flags else {}
        choices = HarnessConfig(
            load_settings(env, home="/nowhere", read_file=False), Options(**flags), None, None, (), {}
        )
        options = choices.complete(choices.with_flags(self.options))
        self.options = Options.from_json(json.loads(json.dumps(plain(options))))
        self.sent = credentials(choices.settings, options, flags.get("base_url"))
        return options.base_url, choices.api_of(options), self.sent.key


AT_OPENAI, AT_ANTHROPIC = (OPENAI_ENDPOINT, "responses", OPENAI_KEY), (ANTHROPIC_ENDPOINT, "messages", ANTHROPIC_KEY)


@pytest.mark.parametrize(
    ("model", "env", "chosen"),
    [
        ("gpt-x", {}, AT_OPENAI),
        ("claude-x", {}, AT_ANTHROPIC),
        ("claude-x", {"OPENAI_BASE_URL": OPENAI_ENDPOINT}, AT_ANTHROPIC),
        ("claude-x", {"OPENAI_BASE_URL": ANTHROPIC_ENDPOINT + "/"}, AT_ANTHROPIC),
        ("claude-x", {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}, (PROXY, "messages", ANTHROPIC_KEY)),
        ("claude-x", {"OPENAI_BASE_URL": PROXY}, (PROXY, "chat", OPENAI_KEY)),
        ("gpt-x", {"ANTHROPIC_BASE_URL": PROXY}, AT_OPENAI),
        ("gpt-x", {"OPENAI_BASE_URL": f"{AZURE}/v1"}, (f"{AZURE}/v1", "responses", OPENAI_KEY)),
        ("gpt-x", {"OPENAI_BASE_URL": f"{AZURE}/deployments/d"}, (f"{AZURE}/deployments/d", "chat", OPENAI_KEY)),
    ],
)
def test_a_key_and_a_model_name_are_enough(model, env, chosen):
    assert Thread().command(KEYS | env, model=model) == chosen


@pytest.mark.parametrize(
    "model",
    [
        "anthropic.claude-sonnet-5-6",
        "global.anthropic.claude-sonnet-5-6",
        "us-gov.anthropic.claude-haiku-4-5-20251001-v1:0",
        "arn:aws:bedrock:us-east-1::foundation-model/anthropic.claude-sonnet-5-6",
        "arn:aws-us-gov:bedrock:us-gov-west-1:123456789012:application-inference-profile/abc",
    ],
)
def test_a_bedrock_name_goes_to_anthropics_variable_and_never_to_openai(model):
    bedrock = "https://bedrock-runtime.us-east-1.amazonaws.com/anthropic"
    env, there = KEYS | {"ANTHROPIC_BASE_URL": bedrock}, (f"{bedrock}/v1", "messages", ANTHROPIC_KEY)
    for named in ({}, {"OPENAI_BASE_URL": "https://eu.api.openai.com/v1"}, {"OPENAI_BASE_URL": PROXY}):
        assert Thread().command(env | named, model=model) == there
    switched = Thread()
    assert switched.command(env, model="gpt-x") == AT_OPENAI
    assert switched.command(env, model=model) == there
    assert Thread().command(KEYS | {"OPENAI_BASE_URL": PROXY}, model=model) == (PROXY, "chat", OPENAI_KEY)
    assert Thread().command(KEYS, model=model, base_url=bedrock)[1] == "messages"
    for flags in ({}, {"base_url": OPENAI_ENDPOINT}):
        with pytest.raises(UsageError, match="a name at Amazon Bedrock"):
            Thread().command(KEYS, model=model, **flags)


def test_anthropics_key_still_works_in_openais_variables():
    env = {"OPENAI_BASE_URL": ANTHROPIC_ENDPOINT, "OPENAI_API_KEY": ANTHROPIC_KEY}
    assert Thread().command(env, model="claude-x") == AT_ANTHROPIC


def test_a_released_thread_gets_responses_and_follows_its_model_to_anthropic_and_back():
    thread = Thread(model="gpt-x", base_url=OPENAI_ENDPOINT)
    assert thread.command(KEYS) == AT_OPENAI
    assert thread.command(KEYS, api=Api.CHAT)[1] == "chat"
    assert thread.command(KEYS, model="claude-x") == AT_ANTHROPIC
    assert thread.command(KEYS | {"INTERLOCK_MODEL": "gpt-x"}) == AT_ANTHROPIC
    assert thread.command(KEYS, model="gpt-x") == AT_OPENAI


def test_what_a_flag_chose_is_kept_until_the_endpoint_changes():
    thread = Thread()
    thread.command(KEYS, model="gpt-x", base_url=PROXY, api=Api.RESPONSES)
    assert thread.command(KEYS | {"INTERLOCK_API": "chat"}, model="claude-x") == (PROXY, "responses", OPENAI_KEY)
    assert thread.command(KEYS, base_url=ANTHROPIC_ENDPOINT) == AT_ANTHROPIC


def test_the_environments_protocol_is_not_kept_but_one_that_the_endpoint_pointed_to_is():
    thread, env = Thread(), {"OPENAI_BASE_URL": PROXY, "INTERLOCK_MODEL": "m"}
    assert thread.command(env | {"INTERLOCK_API": "messages"})[1] == "messages"
    assert thread.command(env)[1] == "chat"
    thread.options = replace(thread.options, api=Api.RESPONSES)
    assert thread.command(env | {"INTERLOCK_API": "chat"})[1] == "responses"
    assert thread.command(env | {"INTERLOCK_API": "messages"})[1] == "messages"
    assert thread.command(env, model="other")[1] == "chat"


def test_a_kept_anthropic_endpoint_never_gets_openais_key():
    thread = Thread()
    thread.command(KEYS | {"ANTHROPIC_BASE_URL": PROXY}, model="claude-x")
    assert thread.command({"OPENAI_API_KEY": OPENAI_KEY}) == (PROXY, "messages", None)
    assert thread.command(KEYS | {"ANTHROPIC_BASE_URL": "http://127.0.0.1:10"})[2] is None


def test_headers_are_not_sent_to_a_kept_endpoint_that_is_no_longer_named():
    named, flagged = Thread(), Thread()
    named.command(HEADERS | {"OPENAI_BASE_URL": PROXY}, model="m")
    assert named.sent.headers == {"x-team": "red"}
    named.command(HEADERS)
    assert named.sent.headers == {} and "headers were held back" in named.sent.note
    flagged.command(HEADERS, model="m", base_url=PROXY)
    flagged.command(HEADERS)
    assert flagged.sent.headers == {"x-team": "red"}
    flagged.command(HEADERS | {"OPENAI_BASE_URL": "http://127.0.0.1:10"})
    assert flagged.sent.headers == {}


@pytest.mark.parametrize(
    ("model", "env", "words"),
    [
        ("gpt-x", {"OPENAI_API_KEY": ANTHROPIC_KEY}, "Put it in ANTHROPIC_API_KEY"),
        ("claude-x", {"ANTHROPIC_API_KEY": OPENAI_KEY}, "Put it in OPENAI_API_KEY"),
        ("gpt-x", {"ANTHROPIC_API_KEY": ANTHROPIC_KEY}, "Set OPENAI_API_KEY"),
        ("claude-x", {"OPENAI_API_KEY": OPENAI_KEY}, "Set ANTHROPIC_API_KEY"),
        ("claude-x", {"OPENAI_API_KEY": OPENAI_KEY, "OPENAI_BASE_URL": ANTHROPIC_ENDPOINT}, "Set ANTHROPIC_API_KEY"),
        ("claude-x", {"ANTHROPIC_BASE_URL": "localhost:1"}, "ANTHROPIC_BASE_URL is"),
    ],
)
def test_a_missing_key_or_the_other_providers_is_refused_before_anything_is_sent(model, env, words):
    with pytest.raises(UsageError, match=words) as refused:
        Thread().command(env, model=model)
    assert "0123456789" not in str(refused.value)


@pytest.mark.parametrize(
    ("model", "env", "sent"),
    [
        ("gpt-x", {}, {"x-team", "x-one", "x-gateway-token"}),
        ("claude-x", {}, {"x-team", "x-two", "x-gateway-token"}),
        ("gpt-x", {"ANTHROPIC_BASE_URL": PROXY}, {"x-team", "x-one"}),
        ("claude-x", {"ANTHROPIC_BASE_URL": PROXY}, {"x-team", "x-one", "x-two", "x-gateway-token"}),
    ],
)
def test_a_key_in_an_extra_header_does_not_follow_the_model_to_another_provider(model, env, sent):
    headers = {"x-team": "red", "x-one": f"Bearer {OPENAI_KEY}", "x-two": ANTHROPIC_KEY, "x-gateway-token": "t"}
    thread = Thread()
    thread.command(KEYS | env | {"INTERLOCK_EXTRA_HEADERS": json.dumps(headers)}, model=model)
    assert set(thread.sent.headers) == sent
    assert {name for name in headers if name in thread.sent.note} == headers.keys() - sent


def test_an_sdks_custom_headers_go_to_the_gateway_that_its_own_variable_names():
    env = HEADERS | {
        "OPENAI_CUSTOM_HEADERS": "X-Gateway: one\nAuthorization: Bearer other\nX-Team: blue",
        "ANTHROPIC_CUSTOM_HEADERS": "X-Gateway: two",
    }
    for variable, model, value in (("OPENAI_BASE_URL", "m", "one"), ("ANTHROPIC_BASE_URL", "claude-x", "two")):
        thread = Thread()
        thread.command(env | {variable: PROXY}, model=model)
        assert thread.sent.headers == {"x-team": "red", "X-Gateway": value}
        thread.command(env | {variable: "http://127.0.0.1:10"})
        assert thread.sent.headers == {}
