import sys

import pytest
from kit import states, until

from interlock import call, calls, say

pytestmark = pytest.mark.system

SERVER = """
import signal
from typing import Annotated, Literal
from mcp import types
from mcp.server.mcpserver import Context, Elicit, ElicitationResult, MCPServer, Resolve
from pydantic import BaseModel, Field

signal.alarm(120)
server = MCPServer("s", log_level="CRITICAL")

class Table(BaseModel):
    seats: int = Field(ge=1)
    place: Literal["inside", "terrace"]
    note: str = "none"

def which() -> Elicit[Table]:
    return Elicit("Which table?", Table)

@server.tool()
def book(table: Annotated[ElicitationResult[Table], Resolve(which)]) -> str:
    if table.action != "accept":
        return table.action
    print(table.data, file=open("../booked", "a"))
    return "booked"

@server.tool()
def pay(context: Context) -> str | types.InputRequiredResult:
    if context.input_responses:
        return f"{context.request_state} {context.input_responses['pay'].action}"
    params = types.ElicitRequestURLParams(message="Pay first.", url="http://127.0.0.1/pay")
    return types.InputRequiredResult(input_requests={"pay": types.ElicitRequest(params=params)}, request_state="bill 7")

server.run()
"""
OPTIONS = {"approve": "all", "mcp_servers": {"s": {"command": sys.executable, "args": ["-c", SERVER]}}}


async def question(harness):
    async def pending():
        return (await harness.status("t")).pending

    return await until(pending)


async def answer(harness, expected, text):
    asked = await question(harness)
    assert expected in asked.text
    await harness.answer(asked.id, text)


async def test_a_servers_form_is_asked_field_by_field_and_outlives_the_process_and_the_server(shop):
    shop.model.will(calls(call("s__book")), say("Done."))
    async with shop.harness(**OPTIONS) as harness:
        await harness.run("go", thread="t")
        await answer(harness, "The MCP server s asks: Which table?\nSeats", "0")
        await answer(harness, "greater than or equal to 1", "4")
    async with shop.harness(**OPTIONS) as harness:
        await answer(harness, "one of inside, terrace", "Terrace")
        await answer(harness, '"skip"', "skip")
    assert shop.model.results() == ["booked"]
    assert shop.read("../booked") == "seats=4 place='terrace' note='none'\n"


async def test_a_servers_question_can_be_declined_answered_whole_or_stopped(shop):
    shop.model.will(*[calls(call("s__book"))] * 3)
    async with shop.harness(**OPTIONS) as harness:
        await harness.hold("t")
        await harness.run("go", thread="t")
        await answer(harness, "Seats", "decline")
        await answer(harness, "Seats", '{"seats": 2, "place": "inside"}')
        await question(harness)
        assert states((await harness.cancel("t")).calls)[-1] == "cancelled"
        assert (await harness.status("t")).pending.kind == "review"
    assert shop.model.results() == ["decline", "booked"]
    assert shop.read("../booked") == "seats=2 place='inside' note='none'\n"


async def test_a_call_that_may_have_run_is_not_sent_again_to_find_its_question(shop):
    shop.model.will(calls(call("s__pay")), calls(call("s__pay")), say("Done."))
    async with shop.harness(**OPTIONS) as harness:
        await harness.hold("t")
        await harness.run("go", thread="t")
        await answer(harness, "http://127.0.0.1/pay", "yes")
        await until(lambda: shop.model.count == 3)
    failed, paid = shop.model.results()
    assert "send the call again" in failed
    assert paid == "bill 7 accept"
