from dataclasses import dataclass

import pytest
from graph_kit import T, decide, task
from kit import NEW, edit
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from pydantic import BaseModel

from interlock import RunFailedError, UsageError, call, calls, say


class Count(BaseModel):
    files: int


@dataclass
class Refusal:
    why: str


@pytest.mark.parametrize(
    ("given", "reply", "wanted"),
    [
        (ToolStrategy(Count | Refusal), calls(call("Refusal", why="no")), Refusal("no")),
        (ProviderStrategy(Count), say('{"files": 3}'), Count(files=3)),
        (Count.model_json_schema(), calls(call("Count", files=3)), {"files": 3}),
    ],
    ids=["union", "text", "schema"],
)
def test_the_output_has_the_structured_response(shop, graph_of, given, reply, wanted):
    shop.model.will(reply)
    assert graph_of(response_format=given).invoke(task(), T)["structured_response"] == wanted


def test_an_answer_that_does_not_fit_is_asked_for_again_and_outlasts_the_drafts_approval(shop, graph_of):
    shop.model.will(
        calls(edit("a.conf")), say("One."), calls(call("Count", files="one")), calls(call("Count", files=1))
    )
    graph = graph_of(response_format=Count, approve="draft")
    graph.invoke(task(), T)
    assert "valid integer" in shop.model.results()[-1]
    assert graph.invoke(decide("approve"), T)["structured_response"] == Count(files=1)
    assert shop.read("a.conf") == NEW


def test_a_model_that_never_fits_fails_the_run(shop, graph_of):
    shop.model.will(say("One."), say("Two."), calls(edit("a.conf"), call("Count", files=1)))
    with pytest.raises(RunFailedError, match="did not fit response_format"):
        graph_of(response_format=Count, approve="edits").invoke(task(), T)
    assert shop.read("a.conf") != NEW


def test_a_format_that_is_no_object_is_refused(graph_of):
    with pytest.raises(UsageError, match="response_format must be"):
        graph_of(response_format=int)
