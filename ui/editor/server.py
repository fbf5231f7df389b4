"""Serves one editor until it goes away, then releases every thread."""

import asyncio
import signal
from contextlib import suppress
from typing import cast

import acp
from acp.agent.connection import AgentSideConnection

from .agent import Agent
from .session import MakeHarness
from .transport import StdioTransport

_FLUSH_TIMEOUT_S = 1.0


async def serve(make_harness: MakeHarness) -> None:
    transport, agent = StdioTransport(), Agent(make_harness)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, transport.gone.set)
    # The SDK routes only the methods that the agent has, and answers the others with "Method not found".
    connection = AgentSideConnection(cast("acp.Agent", agent), transport, listening=False, observers=[agent.observe])
    waits = [asyncio.create_task(connection.listen()), asyncio.create_task(transport.gone.wait())]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await agent.aclose()
        with suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_TIMEOUT_S):
                await transport.close()  # meanwhile the last answers are handed to the transport
                await connection.close()
        for task in waits:
            task.cancel()
    if waits[0].done():
        waits[0].result()
