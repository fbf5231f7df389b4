"""The command that opens the user's shell in a draft."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ....domain.errors import UsageError
from ....domain.states import RunState
from ....domain.tasks import first_of, start_thread
from ....domain.text import one_line
from ....harness import internals
from ....owner.inputs import LAST
from .. import views
from ..invocation import Invocation, on_signals
from ..narration import Narrator
from .flags import thread_argument

if TYPE_CHECKING:
    from ....owner.tries import DraftShell

_WORDS = thread_argument(
    "The thread, and after `--` a command to run in place of your shell.", "[THREAD] [-- COMMAND...]"
)


async def try_(invocation: Invocation, words: Annotated[list[str] | None, _WORDS] = None) -> int:
    """Open your shell in a draft, or run one command there. What you change joins the draft."""
    words = words or []
    cut = words.index("--") if "--" in words else len(words)
    named, command = words[:cut], words[cut + 1 :]
    if named[1:]:
        raise UsageError("Put -- before the command, as in: interlock try -- make test")
    if not command and invocation.as_json:
        raise UsageError("--json needs a command, as in: interlock try --json -- make test")
    thread = await invocation.full_name(named[0] if named else LAST)
    async with invocation.harness(Narrator(invocation.err, quiet=True, streams_answer=False)) as harness:
        before = await harness.status(thread)
        async with internals.draft_shell(harness, before.thread, Path.cwd()) as shell:
            if not command:
                said = f"This shell is in the draft of {before.thread}. What you change joins it. `exit` leaves."
                invocation.err.say(("dim", one_line(said)))
            code = await _run(shell, command or [os.environ.get("SHELL") or "sh"], to_stderr=invocation.as_json)
        invocation.err.show([[("yellow", one_line(note))] for note in shell.notes])
        status = await harness.status(before.thread)
    if invocation.as_json:
        invocation.report(status, ())
    elif status.run and status.run.state is RunState.RUNNING:
        invocation.err.say(("dim", "The run goes on where it is open."))
    elif status.pending != before.pending or (shell.notes and not status.pending):
        shown = views.request_lines(status.pending) if status.pending else views.outcome_lines(status)
        invocation.err.show([*shown, *views.next_steps(status)])
    return code


async def _run(shell: "DraftShell", command: Sequence[str], *, to_stderr: bool) -> int:
    """Returns its status as a shell would. The terminal's keys are its own, and SIGTERM and SIGHUP end the wait."""
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[int] = loop.create_future()
    on_signals(lambda number: number == signal.SIGINT or ended.done() or ended.set_result(-number))
    loop.add_signal_handler(signal.SIGQUIT, lambda: None)
    argv = [*shell.prefix, "/bin/sh", "-c", 'exec "$@"', "interlock", *command]
    exited = asyncio.ensure_future(
        start_thread(lambda: subprocess.call(argv, env=shell.environment, stdout=2 if to_stderr else None))
    )
    await first_of(exited, ended)
    status = (exited if exited.done() else ended).result()
    return status if status >= 0 else 128 - status
