import json
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from interlock.domain.errors import ModelError
from interlock.domain.messages import Listener, Prompt, UserMessage
from interlock.model.loopback import Held, ScriptedEndpoint
from interlock.model.scripted import ScriptedModel, say

USER = {"role": "user", "content": "go"}
CALL = {"id": "a", "function": {"name": "read", "arguments": "{}"}}
ASKS = {"role": "assistant", "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "found"}


def post(server, *messages):
    connection = HTTPConnection(urlsplit(server.url).netloc)
    connection.request("POST", "/v1/chat/completions", json.dumps({"model": "m", "messages": messages}))
    with connection.getresponse() as response:
        connection.close()
        return response.status


async def test_the_scripted_model_plays_each_kind_of_step_then_fails():
    async def later(prompt):
        return say("c")

    model = ScriptedModel(say("a  a"), lambda prompt: say(prompt.system)).will(later, KeyError())
    messages, shown = [], []
    for _ in range(3):
        messages.append(UserMessage("go"))
        await model.reply(Prompt("b", messages), Listener(text=shown.append))
    assert "".join(shown) == "a  abc" and [len(prompt.messages) for prompt in model.prompts] == [1, 2, 3]
    for error in (KeyError, ModelError):
        with pytest.raises(error):
            await model.reply(Prompt("", messages), Listener())


@pytest.mark.parametrize(
    "messages",
    [
        [USER, ASKS],
        [USER, ASKS, USER],
        [USER, RESULT],
        [USER, USER],
        [USER, ASKS, RESULT, ASKS, RESULT],
        [USER, {"role": "assistant", "content": ""}, USER],
        [USER, ASKS | {"tool_calls": [CALL | {"function": {"name": "read", "arguments": "{"}}]}, RESULT],
        [USER | {"content": "\ud800"}],
    ],
)
def test_the_server_refuses_an_invalid_history_and_keeps_the_step(server, messages):
    server.will(say("ok"))
    assert (post(server, *messages), post(server, USER), len(server.faults)) == (400, 200, 1)


def test_the_server_records_requests_and_refuses_one_past_the_script(server):
    server.will(held := Held(lambda body: say("ok")))
    held.release.set()
    assert [post(server, USER, ASKS, RESULT) for _ in range(2)] == [200, 400]
    assert (server.results(), server.heard()) == (["found"], "go\nfound")
    assert server.faults == ["request 2: the script has ended"]


def test_a_default_step_plays_without_a_record():
    with ScriptedEndpoint(default=say("ok"), record=False) as server:
        assert (post(server, USER), post(server, USER), server.requests, server.count) == (200, 200, [], 2)
