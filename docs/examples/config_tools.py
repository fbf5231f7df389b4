"""Tools for `config_service.py`, with all three hooks.

export CONFIG_SERVICE=http://127.0.0.1:8099
interlock run "set every timeout to 30" --tools docs/examples/config_tools.py
"""

import asyncio
import json
import os
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from interlock import NotAppliedError, Operation, tool


async def _send(method: str, path: str, body: object = None) -> dict[str, Any]:
    def send() -> dict[str, Any]:
        url = os.environ.get("CONFIG_SERVICE", "http://127.0.0.1:8099") + path
        request = Request(url, None if body is None else json.dumps(body).encode(), method=method)
        with build_opener(ProxyHandler({})).open(request, timeout=30) as response:
            return json.load(response)

    return await asyncio.to_thread(send)


async def _write(operation: Operation, **change: object) -> None:
    record = await _send("PUT", f"/operations/{operation.id}", change)
    if record["state"] != "applied":
        raise NotAppliedError(record["why"])


@tool(reads_only=True)
async def get_timeouts() -> dict[str, int]:
    """Read every service's timeout from the config service."""
    return {name: setting["value"] for name, setting in (await _send("GET", "/settings")).items()}


@tool
async def set_timeout(name: str, seconds: int, operation: Operation) -> str:
    """Set one service's timeout in the config service."""
    await _write(operation, name=name, value=seconds)
    return f"The timeout of {name} is {seconds}."


@set_timeout.on_cancel
async def cancel(operation: Operation) -> None:
    await _send("DELETE", f"/operations/{operation.id}")


@set_timeout.on_lookup
async def lookup(operation: Operation) -> bool | None:
    return {"applied": True, "refused": False}.get((await _send("GET", f"/operations/{operation.id}"))["state"])


@set_timeout.on_compensate
async def compensate(operation: Operation) -> None:
    """Puts the old value back, but only over the very version that the original wrote."""
    original = operation.original
    assert original
    done = await _send("GET", f"/operations/{original.id}")
    await _write(operation, name=original.args["name"], value=done["before"], if_version=done["version"])
