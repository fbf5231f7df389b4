import asyncio
import subprocess
import sys
import threading
from datetime import date
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from interlock.domain.errors import CallError, UsageError
from interlock.domain.states import Outcome
from interlock.tools.external import Operation
from interlock.tools.functions import load_tools, tool
from interlock.tools.results import MAX_RESULT_CHARS


class Point(BaseModel):
    x: int


def operation(**args):
    return Operation("op-1", args)


@tool
def plot(at: Point, /, op: Operation, json: Annotated[str, Field(description="A label")], day: date | None = None):
    """Plots a point."""
    return [at.x, op.id, json, day]


async def test_a_typed_function_becomes_a_tool_that_asks():
    assert (plot.spec.name, plot.spec.description) == ("plot", "Plots a point.")
    assert (plot.reads_only, plot.allowed, plot.timeout_s, plot.actions) == (False, False, None, ())
    assert list(plot.spec.parameters["properties"]) == ["at", "json", "day"]
    assert plot.spec.parameters["properties"]["json"] == {"type": "string", "description": "A label"}
    assert await plot.call(operation(at={"x": 1}, json="é", day="2026-01-02")) == '[1,"op-1","é","2026-01-02"]'
    assert plot(Point(x=2), operation(), "a") == [2, "op-1", "a", None]


@pytest.mark.parametrize("args", [{}, {"at": {"x": "a"}}, {"at": {"x": 1}, "op": 1}, {"at": {"x": 1}, "z": 1}])
def test_bad_arguments_are_refused_with_what_the_tool_takes(args):
    with pytest.raises(CallError, match=r"It takes: at, json, day \(optional\)"):
        plot.check({"json": "a", **args})


async def test_options_and_field_defaults_are_honoured():
    @tool(reads_only=True, name="count-up", timeout=3)
    async def count(n: int = Field(default=4, gt=0, description="How many")):
        return n

    assert (count.spec.name, count.reads_only, count.timeout_s) == ("count-up", True, 3)
    assert [await count.call(operation(n=None)), await count.call(operation(n=2))] == ["4", "2"]


class Unshowable:
    def __repr__(self):
        raise ValueError


@pytest.mark.parametrize(
    ("value", "text"),
    [(None, ""), (Point(x=1), '{"x":1}'), (b"\xff", "b'\\xff'"), (Unshowable(), "[a Unshowable that cannot be shown]")],
    ids=["none", "model", "bytes", "unshowable"],
)
async def test_any_result_becomes_text(value, text):
    assert await tool(name="t")(lambda: value).call(operation()) == text


async def test_a_huge_result_is_cut_and_made_valid():
    text = await tool(name="t")(lambda: "\ud800" + "a" * 5_000_000 + "z").call(operation())
    assert len(text.encode()) < MAX_RESULT_CHARS + 100 and "left out" in text and text.endswith("z")


@pytest.mark.parametrize("error", [SystemExit(3), KeyboardInterrupt(), StopIteration()])
async def test_no_error_from_a_tool_ends_the_owner(error):
    def plain():
        raise error

    async def awaited():
        raise error

    for function in (plain, awaited):
        with pytest.raises(RuntimeError, match=type(error).__name__):
            await asyncio.create_task(tool(function).call(operation()))


async def test_a_function_that_ignores_the_cancel_stays_in_flight_and_its_result_is_kept():
    started, release, op = threading.Event(), threading.Event(), operation()

    @tool
    def stubborn():
        started.set()
        release.wait(20)
        return "applied"

    task = asyncio.create_task(stubborn.call(op))
    assert await asyncio.to_thread(started.wait, 20)
    task.cancel()
    assert await asyncio.to_thread(op.cancelled.wait, 20)
    assert not task.done()
    release.set()
    assert await task == "applied"


def test_a_stuck_function_does_not_keep_the_process_from_exiting():
    code = """
import asyncio, time
from interlock.tools.functions import Operation, tool
async def main():
    task = asyncio.create_task(tool(name="t")(lambda: time.sleep(60)).call(Operation("o", {})))
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.sleep(0)
    assert not task.done()
asyncio.run(main())
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=30, check=False).returncode == 0


async def test_an_async_function_is_cancelled():
    started = asyncio.Event()

    @tool
    async def slow():
        started.set()
        await asyncio.sleep(20)

    task = asyncio.create_task(slow.call(operation()))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_hooks_confirm_only_what_they_plainly_say():
    remote, cancels = tool(name="t")(lambda: None), []
    remote.on_compensate(lambda op: False)
    remote.on_lookup(lambda op: op.args["answer"])

    @remote.on_cancel
    async def cancel(op):
        cancels.append(op.id)

    assert remote.actions == ("cancel", "lookup", "compensate")
    await remote.cancel(operation())
    assert cancels == ["op-1"]
    answers = [await remote.lookup(operation(answer=a)) for a in (True, False, None, Outcome.APPLIED)]
    assert answers == [Outcome.APPLIED, Outcome.NOT_APPLIED, Outcome.UNKNOWN, Outcome.APPLIED]
    with pytest.raises(TypeError, match="must return"):
        await remote.lookup(operation(answer={"status": 404}))
    with pytest.raises(CallError, match="returned False"):
        await remote.compensate(operation())


IMPORT = "from interlock.tools.functions import tool\n"
FILE = f"""from __future__ import annotations
{IMPORT}
import dataclasses, pydantic, sibling_now

@dataclasses.dataclass
class Size:
    n: int

class Box(pydantic.BaseModel):
    size: Size

@tool
def pack(box: Box) -> OnlyForTypeCheckers:
    from sibling_later import inner
    return box.size.n + sibling_now.N + inner.N

again = pack
"""


async def test_a_tools_file_may_import_its_siblings_and_leaves_nothing_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "sibling_later").mkdir()
    files = {"json.py": FILE, "sibling_now.py": "N = 10", "sibling_later/inner.py": "N = 100"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (pack,) = load_tools(tmp_path / "json.py")
    assert await pack.call(operation(box={"size": {"n": 1}})) == "111"
    assert not list(tmp_path.rglob("__pycache__"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "No such file"),
        ("def f(:", "line 2: SyntaxError"),
        ("\0", "null bytes"),
        ("import not_installed", "line 2: ModuleNotFoundError"),
        ("raise SystemExit(0)", r"line 2: it called sys.exit\(0\)"),
        ("x = 1", "has no tools"),
        ("@tool\ndef f(a): ...", "line 2: The parameter a of the tool f has no type"),
        ("@tool\ndef f(*a: int): ...", "any number"),
        ("@tool\ndef f(a: 'Gone'): ...", "cannot be resolved"),
        ("class C: ...\n@tool\ndef f(a: C): ...", "line 3: .*JSON cannot express"),
        ("@tool(name='a b')\ndef f(): ...", "cannot name a tool"),
        ("@tool('a')\ndef f(): ...", "by keyword"),
        ("@tool(reads_only='no')\ndef f(): ...", "True or False"),
        ("@tool(timeout=0)\ndef f(): ...", "positive"),
        ("@tool\ndef f(): yield", "generator"),
        ("@tool\ndef f(): ...\n@f.on_lookup\ndef g(): ...", "line 4: .*one argument"),
        ("@tool\ndef f(): ...\n@tool(name='f')\ndef g(): ...", "two tools named f"),
    ],
)
def test_a_file_that_cannot_be_loaded_gives_one_clear_error(tmp_path, monkeypatch, source, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    if source is not None:
        (tmp_path / "mine.py").write_text(IMPORT + source)
    with pytest.raises(UsageError, match=rf"mine\.py.*{message}"):
        load_tools(tmp_path / "mine.py")
