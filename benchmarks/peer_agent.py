"""deepagents with its SQLite saver and its local shell. `peers.py` runs this in an environment of its own.

    python peer_agent.py WORKSPACE STORE

It stops as an application would stop it: SIGINT cancels the task that runs the agent.
"""

import asyncio
import os
import signal
import sys

from deepagents import create_deep_agent
from deepagents.backends import LocalShellBackend
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver


async def main(workspace: str, store: str) -> None:
    model = ChatOpenAI(
        model="instant", api_key="unused", streaming=True, use_responses_api=False, profile={"max_input_tokens": 10**8}
    )
    async with AsyncSqliteSaver.from_conn_string(store) as saver:
        agent = create_deep_agent(
            model, backend=LocalShellBackend(root_dir=workspace, inherit_env=True), checkpointer=saver
        )
        config = {"configurable": {"thread_id": str(os.getpid())}, "recursion_limit": 10**6}
        running = asyncio.create_task(agent.ainvoke({"messages": [("user", "go")]}, config, durability="sync"))
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, running.cancel)
        await asyncio.wait([running])
        if not running.cancelled():
            running.result()


asyncio.run(main(*sys.argv[1:]))
