"""A planner, a person and a writer in one graph. With a model set as for the command line:

    python plan_and_write.py ~/my-project "Set every timeout to 30"

The planner can only read. The writer works in a draft, so the folder changes only when you approve its diff.
"""

import sys
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from interlock import create_graph


def person(state: MessagesState) -> Command[Literal["planner", "writer"]]:
    """Shows the plan. Any answer but "yes" goes back to the planner as a correction."""
    answer = interrupt({"plan": state["messages"][-1].text})
    if answer == "yes":
        return Command(goto="writer")
    return Command(goto="planner", update={"messages": [("user", answer)]})


def build(workspace: str | Path, **options: Any) -> Any:
    planner = create_graph(workspace, read_only=True, system_prompt="Answer with a short plan.", **options)
    writer = create_graph(workspace, approve="draft", system_prompt="Carry out the latest plan.", **options)
    builder: Any = StateGraph(MessagesState)
    builder.add_node("planner", planner).add_node("person", person).add_node("writer", writer)
    builder.add_edge(START, "planner").add_edge("planner", "person")
    return builder.compile(checkpointer=InMemorySaver())


def ask(request: dict[str, Any]) -> Any:
    """The resume value for the person's interrupt, or for one of Interlock's."""
    if "plan" in request:
        return input(f"{request['plan']}\nType yes, or a correction: ").strip() or "Propose another plan."
    decisions: list[dict[str, str]] = []
    for action in request["action_requests"]:
        if request["kind"] == "question":
            decisions.append({"type": "respond", "message": input(f"{action['description']} ") or "You decide."})
            continue
        typed = input(f"{action['description']}\nType yes, or why not: ").strip()
        decisions.append({"type": "approve"} if typed == "yes" else {"type": "reject", "message": typed})
    return {"decisions": decisions}


def main(workspace: str, task: str) -> None:
    graph, thread = build(workspace), {"configurable": {"thread_id": f"plan-{uuid4().hex[:8]}"}}
    output = graph.invoke({"messages": [("user", task)]}, thread)
    while "__interrupt__" in output:
        (waiting,) = output["__interrupt__"]
        output = graph.invoke(Command(resume={waiting.id: ask(waiting.value)}), thread)
    print(output["messages"][-1].text)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
