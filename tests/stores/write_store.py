"""Writes a small store as this version does: `python tests/stores/write_store.py NAME.tar.gz`.

Add one when the format changes. Never write an old one again: its worth is that the old code wrote it.
"""

import asyncio
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver

from interlock import Harness, ScriptedModel, call, calls, create_graph, load_settings, say

ROOT = Path("/tmp/interlock-store")
SHOP = ROOT / "shop"
GIT = "git -c user.name=shop -c user.email=shop@example.invalid"
LINES = "".join(f"line {n}\n" for n in range(40))


def edit(path):
    return call("edit_file", path=path, old="10", new="30")


def shell(command):
    return calls(call("shell", command=command))


async def write():
    SHOP.mkdir(parents=True)
    for name in "abcdefgh":
        (SHOP / f"{name}.conf").write_text("timeout=10\n")
    (SHOP / "list").write_text(LINES)
    subprocess.run(
        f"git init -qb main --template= && git add . && {GIT} commit -qm first", shell=True, cwd=SHOP, check=True
    )
    (SHOP / ".env").write_text("TOKEN=made-up-0123456789\n")
    model = ScriptedModel()
    settings = load_settings({"PATH": "/usr/bin:/bin"}, home=ROOT / "state", read_file=False)

    def harness(**flags):
        return Harness(SHOP, model=model, settings=settings, **flags)

    async with harness(approve="all") as free:
        model.will(shell(f"sed -i s/10/30/ a.conf; git switch -qc work; {GIT} commit -qam second"), say("Committed."))
        await free.run("commit a", thread="git")

        model.will(say("Hello."), calls(edit("b.conf")), say("Set b."))
        await free.run("hello", thread="rewound")
        await free.rewind("rewound", to=(await free.run("set b", thread="rewound")).run.id)

    async with harness(approve="draft") as drafting:
        model.will(
            calls(edit("c.conf")), shell("rm d.conf; mv .env .env.local"), shell("grep 30 c.conf"), say("Set c.")
        )
        await drafting.run("set c", thread="draft")

    async with harness(rehearse=True) as rehearsing:
        model.will(shell("sed -i s/10/30/ e.conf"))
        await rehearsing.run("set e", thread="rehearsal")

    async with harness() as asking:
        both = LINES.replace("line 2\n", "wanted\n").replace("line 35\n", "unwanted\n")
        model.will(calls(call("write_file", path="list", content=both)), say("Changed one."))
        pending = (await asking.run("change two", thread="hunks")).pending
        await asking.approve(pending.id, only=[pending.calls[0].hunks[0].id], reason="the end is fine")

    model.will(calls(edit("f.conf")))
    with SqliteSaver.from_conn_string(str(ROOT / "caller.db")) as saver:
        graph = create_graph(SHOP, model=model, checkpointer=saver, settings=settings)
        request = {"messages": [("user", "set f")]}, {"configurable": {"thread_id": "caller"}}
        await asyncio.to_thread(graph.invoke, *request)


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
            for name in ("shop", "state", "caller.db"):
                archive.add(ROOT / name, name, filter=anonymous)
    finally:
        shutil.rmtree(ROOT)
