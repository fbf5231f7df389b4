"""The contributors' pages name code that exists, and the approval that they follow stays short enough to read."""

import ast
import re
import sys
from pathlib import Path

import pytest
from kit import NEW, edit, until

from interlock import calls, say
from interlock.nodes.write.node import write

ROOT = Path(__file__).parent.parent
PAGES = ("docs/architecture.md", "CONTRIBUTING.md")


def defines(path, name):
    scope = ast.parse((ROOT / path).read_text(encoding="utf-8"))
    for part in name.split(".") if name else ():
        scope = next((node for node in scope.body if getattr(node, "name", None) == part), None)
        if scope is None:
            return False
    return True


@pytest.mark.parametrize("page", PAGES)
def test_every_file_and_function_that_the_page_names_exists(page):
    named = re.findall(r"`(\w+/[\w/]+\.py)(?::([\w.]+))?`", (ROOT / page).read_text(encoding="utf-8"))
    assert named
    assert [(path, name) for path, name in named if not defines(path, name)] == []


async def test_an_approval_enters_at_most_35_files_before_write_starts(shop, harness):
    """With a live owner, as in the chat. The status that `approve` returns is counted too."""
    shop.model.will(calls(edit("a.conf")), say("Done."))
    await harness.hold("t")
    await harness.run("task", thread="t")

    async def pending():
        return (await harness.status("t")).pending

    request, entered, writing = await until(pending), set(), []

    def note(frame, event, _):
        if frame.f_code is write.__code__:
            writing.append(sys.setprofile(None))
        elif event == "call" and frame.f_globals.get("__name__", "").startswith("interlock."):
            entered.add(frame.f_code.co_filename)

    sys.setprofile(note)
    try:
        await harness.approve(request.id)
        await until(lambda: writing)
    finally:
        sys.setprofile(None)
    await until(lambda: shop.read("a.conf") == NEW)
    files = sorted(name for name in entered if name.endswith(".py"))  # a dataclass's own methods are in no file
    assert any(name.endswith("graph/build.py") for name in files)
    assert len(files) <= 35, "\n".join(files)
