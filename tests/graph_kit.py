"""The three kinds of graph that a user can invoke, on a `Shop`. Run as a program, it invokes one of them once."""

import os
import subprocess
import sys

import forks
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from interlock import create_graph, load_settings

KINDS = ("create_graph", "create_agent", "create_deep_agent")
T = {"configurable": {"thread_id": "t"}}


def task(text="set the timeout to 30"):
    return {"messages": [{"role": "user", "content": text}]}


def decide(*decisions, to=None):
    """`to` is the output whose interrupt is answered by its id."""
    value = {"decisions": [{"type": one} if isinstance(one, str) else one for one in decisions]}
    return Command(resume={to["__interrupt__"][0].id: value} if to else value)


def edited(name, **args):
    return {"type": "edit", "edited_action": {"name": name, "args": args}}


def shown(output):
    (interrupt,) = output["__interrupt__"]
    return interrupt.value


def paths(output):
    return [action["args"].get("path") for action in shown(output)["action_requests"]]


def answer(output):
    assert "__interrupt__" not in output, shown(output)
    return output["messages"][-1].text


def chat_model(env):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(
        model="scripted",
        base_url=env["OPENAI_BASE_URL"],
        api_key=env["OPENAI_API_KEY"],
        streaming=True,
        max_retries=0,
        default_headers={"Connection": "close"},
    )


def make(kind, workspace, env, *, checkpointer="memory", tools=(), middleware=(), **flags):
    saver = InMemorySaver() if checkpointer == "memory" else checkpointer
    if kind == "create_graph":
        return create_graph(workspace, checkpointer=saver, tools=tools, settings=load_settings(env), **flags)
    from interlock.middleware import InterlockMiddleware

    if kind == "create_agent":
        from langchain.agents import create_agent as create
    else:
        from deepagents import create_deep_agent as create
    guard = InterlockMiddleware(workspace, settings=load_settings(env), **flags)
    agent = create(chat_model(env), tools=list(tools), middleware=[guard, *middleware], checkpointer=saver)
    agent.guard = guard
    return agent


def spawn(shop, kind, approve="all"):
    """A program that calls `invoke` on thread t, with its checkpoints in `saved(shop)`."""
    command = [sys.executable, __file__, kind, approve]
    quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    shop.children.append(forks.Popen(command, cwd=shop.ws, env=shop.env, start_new_session=True, **quiet))
    return shop.children[-1]


def saved(shop):
    return SqliteSaver.from_conn_string(str(shop.root / "saved.db"))


if __name__ == "__main__":
    with SqliteSaver.from_conn_string("../saved.db") as opened:
        make(sys.argv[1], ".", os.environ, checkpointer=opened, approve=sys.argv[2]).invoke(task(), T)
