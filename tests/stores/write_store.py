"""Writes a small store as this version does: `python tests/stores/write_store.py NAME.tar.gz`.

Add one when the format changes. Never write an old one again: its worth is that the old code wrote it.
"""

import asyncio
import shutil
import sqlite3
import sys
import tarfile
from contextlib import closing
from pathlib import Path

from interlock import Harness, ScriptedModel, call, calls, load_settings, say

ROOT = Path("/tmp/interlock-store")


def edit(path):
    return call("edit_file", path=path, old="10", new="30")


async def write():
    (ROOT / "shop").mkdir(parents=True)
    for name in "abcd":
        (ROOT / "shop" / f"{name}.conf").write_text("timeout=10\n")
    model = ScriptedModel(
        *(calls(edit("a.conf")), say("Set a.")),
        *(calls(call("shell", command="sed -i s/10/30/ b.conf; rm c.conf")), calls(edit("d.conf"))),
        calls(edit("d.conf")),
    )
    settings = load_settings({"PATH": "/usr/bin:/bin"}, home=ROOT / "state", read_file=False)
    async with Harness(ROOT / "shop", model=model, settings=settings) as harness:
        await harness.approve((await harness.run("set a", thread="finished")).pending.id)
        second = await harness.approve((await harness.run("set b", thread="review")).pending.id)
        await harness.reject(second.pending.id, "enough", cancel=True)
        await harness.run("set d", thread="approval")
        await harness.send("approval", "and say so")


def anonymous(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return None if Path(member.name).name in ("ballast", "owners", "workspace-locks") else member


if __name__ == "__main__":
    try:
        asyncio.run(write())
        with closing(sqlite3.connect(ROOT / "state/ledger.db", isolation_level=None)) as db:
            db.execute("UPDATE hosts SET name = 'host'")
            db.execute("VACUUM")
        with tarfile.open(sys.argv[1], "x:gz") as archive:
            for name in ("shop", "state"):
                archive.add(ROOT / name, name, filter=anonymous)
    finally:
        shutil.rmtree(ROOT)
