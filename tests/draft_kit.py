"""For tests that work in a draft."""

import os
import tempfile
from pathlib import Path

import pytest
from git_rig import sh
from kit import shell

from interlock import call, calls, say
from interlock.shell.support import probe

with tempfile.TemporaryDirectory() as scratch:
    (workspace := Path(scratch).resolve() / "workspace").mkdir()
    SUPPORT = probe(workspace.with_name("state"), workspace, os.environ)

needs_sandbox = pytest.mark.skipif(bool(SUPPORT.sandbox), reason=SUPPORT.sandbox or "")
needs_overlays = pytest.mark.skipif(bool(SUPPORT.draft), reason=SUPPORT.draft or "")

LINES = "".join(f"line {n}\n" for n in range(40))
DRAFT = ("--approve", "draft")


async def drafted(shop, harness, *steps, thread="t"):
    shop.model.will(*(calls(shell(step) if isinstance(step, str) else step) for step in steps), say("Done."))
    return await harness.run("go", thread=thread)


async def results(harness, status):
    return [await harness.result(one.id) for one in status.calls]


def files(status):
    return [hunk.path for hunk in status.pending.calls[0].hunks]


def heard(shop):
    return str(shop.model.requests[-1])


def picture(folder):
    found = {}
    for path in folder.rglob("*"):
        content = os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
        found[str(path.relative_to(folder))] = path.lstat().st_mode, content
    return found


def write(path, content="x\n"):
    return call("write_file", path=path, content=content)


SECRET = "made-up-7c41e09ab2d6f358"
MODES = {"draft": {"approve": "draft"}, "plan": {"approve": "plan"}, "sandbox": {"approve": "all", "sandbox": True}}
in_each_mode = pytest.mark.parametrize("mode", MODES)


async def told(shop, *steps, mode="draft", **options):
    """What the model is told of each step of one run."""
    async with shop.harness(**MODES[mode], **options) as harness:
        return (await results(harness, await drafted(shop, harness, *steps)))[: len(steps)]


def output(result):
    return result.partition("Output:\n")[2].partition("\nFiles changed")[0].strip()


def by_hand(shop, command, step):
    """A reply that is given once the user has run `command` in the workspace."""
    return lambda _: (sh(shop.ws, command), calls(shell(step) if isinstance(step, str) else step))[1]
