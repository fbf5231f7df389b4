import subprocess
import sys

import pytest

from interlock.domain.messages import Usage
from interlock.model.catalog import context_tokens, cost_usd
from interlock.model.endpoint import Endpoint

OPENAI, ANTHROPIC, LOCAL = "https://api.openai.com/v1", "https://api.anthropic.com/v1", "http://localhost:11434/v1"
USAGE = Usage(requests=1, input_tokens=1000, cached_tokens=100, output_tokens=10)


@pytest.mark.parametrize(
    ("model", "url", "tokens"),
    [
        ("gpt-6-sol", OPENAI, 922_000),
        ("gpt-5.2", OPENAI, 272_000),
        ("gpt-4.1", OPENAI, 1_000_000),
        ("claude-haiku-4-5", ANTHROPIC, 200_000),
        ("claude-sonnet-5-5", LOCAL, 1_000_000),
        ("openai/gpt-6-sol", "https://proxy.example.com/v1", 922_000),
        ("global.anthropic.claude-sonnet-5-6", LOCAL, 1_000_000),
        ("gpt-oss:20b", LOCAL, None),
        ("unheard-of", OPENAI, None),
    ],
)
def test_the_context_size_is_what_input_can_use(model, url, tokens):
    assert context_tokens(model, url) == tokens


@pytest.mark.parametrize(
    ("model", "tokens"), [("gpt-6.2-sol", 272_000), ("claude-haiku-5-5", 100_000), ("claude-sonnet-5-6", 1_000_000)]
)
async def test_a_thread_fills_only_the_context_that_has_the_lowest_price(server, model, tokens):
    assert await Endpoint(model, base_url=server.url, key=None).context_tokens() == tokens


def test_a_write_that_is_kept_for_an_hour_costs_twice_the_input_price():
    expected = (800 * 1 + 100 * 0.1 + 40 * 1.25 + 60 * 2 + 10 * 5) / 1e6
    assert cost_usd("claude-haiku-4-5", ANTHROPIC, USAGE, 100, 60) == pytest.approx(expected)


def test_cache_reads_and_writes_have_their_own_prices():
    expected = (800 * 1 + 100 * 0.1 + 100 * 1.25 + 10 * 5) / 1e6
    assert cost_usd("claude-haiku-4-5", ANTHROPIC, USAGE, cache_write_tokens=100) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "url", "usage"),
    [
        ("gpt-6-sol", LOCAL, USAGE),
        ("gpt-6-sol", "https://proxy.example.com/v1", USAGE),
        ("unheard-of", OPENAI, USAGE),
        ("gpt-6-sol", OPENAI, Usage(requests=1)),
        ("gpt-6-sol", OPENAI, Usage(requests=1, input_tokens=5, cached_tokens=50)),
    ],
)
def test_a_price_is_never_guessed(model, url, usage):
    assert cost_usd(model, url, usage) is None


def test_a_local_model_does_not_load_the_table():
    code = (
        "import sys; from interlock.model.catalog import *;"
        f"context_tokens('qwen3', {LOCAL!r}); cost_usd('gpt-6-sol', {LOCAL!r}, Usage(1, 5));"
        "print('genai_prices' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
