"""An owner for tests to kill or hamper. A line on standard input stops its command; it prints how that ended."""

import asyncio
import ctypes
import dataclasses
import json
import os
import resource
import struct
import sys
from pathlib import Path

from interlock.shell.commands import Shell
from interlock.shell.sandbox import Layer, Sandbox, View
from interlock.shell.toolchains import Toolchains

state, workspace, command, *quirks = sys.argv[1:]


def prctl(*arguments):
    assert ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (*arguments, 0, 0, 0, 0)[:5])) == 0


def lose_subreapers_and_pidfds():
    """A seccomp filter under which x86-64 Linux answers as an old system does."""
    load, equals, answer = 0x20, 0x15, 0x06
    steps = [
        (load, 0, 0, 0),
        (equals, 3, 0, 434),  # pidfd_open
        (equals, 0, 3, 157),  # prctl
        (load, 0, 0, 16),
        (equals, 0, 1, 36),  # PR_SET_CHILD_SUBREAPER
        (answer, 0, 0, 0x50000 | 38),  # ENOSYS
        (answer, 0, 0, 0x7FFF0000),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    prctl(38, 1)
    prctl(22, 2, ctypes.addressof(program))


async def main():
    shell = Shell(Path(state), grace_s=0.2, environment=os.environ)
    holder = Sandbox(Path(state, "sandboxes/theirs"), Path(state), os.environ, Path(state))
    view = View(Path(workspace), [Layer(Path(workspace), direct=True)], environment=os.environ)
    sandbox = holder.prepare(view, Toolchains()) if "sandbox" in quirks else None
    if "held" in quirks:
        shell.warm()
        print("warm", flush=True)
        sys.stdin.readline()
    if "successor" in quirks:
        print(json.dumps(dataclasses.asdict(await shell.recover("theirs"))))
        return
    terminal = "terminal" in quirks
    process = await shell.start(
        "theirs", command, cwd=Path(workspace), on_output=len, sandbox=sandbox, terminal=terminal
    )
    if "forks" in quirks and os.fork() == 0:
        sys.stdin.readline()
        os._exit(0)
    print("started", flush=True)
    await asyncio.to_thread(sys.stdin.readline)
    process.stop()
    print(json.dumps(dataclasses.asdict(await process.ended)), flush=True)
    await shell.aclose()


if "old_system" in quirks:
    lose_subreapers_and_pidfds()
if "cannot_kill" in quirks:
    prctl(24, 5)  # the programs that we start lose CAP_KILL
if "small_disk" in quirks:
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
asyncio.run(main())
