"""Runs a `!command`: the person's own, with no model or approval. It runs in the draft, if one is open."""

import asyncio
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ....domain.settings import Settings
from ....domain.tasks import first_of

if TYPE_CHECKING:
    from ....owner.tries import DraftShell
    from ....shell.outcome import Exit

_CALL = "own"
_KEPT_CHARS = 20_000_000


class OwnCommand:
    def __init__(self) -> None:
        self._stop: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.output = ""

    def stop(self) -> None:
        if not self._stop.done():
            self._stop.set_result(None)

    async def run(
        self, command: str, workspace: str, settings: Settings, show: Callable[[str], None], draft: "DraftShell | None"
    ) -> str | None:
        """Returns once all that it started is gone, with what to say unless it simply succeeded."""
        from ....shell.commands import Shell

        if draft:
            command = shlex.join(["exec", *draft.prefix, "bash", "-c", command])
        with tempfile.TemporaryDirectory(prefix="interlock-") as folder:
            shell = Shell(
                Path(folder),
                grace_s=settings.grace_s,
                environment=draft.environment if draft else settings.command_environment,
                secrets=settings.secrets,
            )
            try:
                process = await shell.start(_CALL, command, cwd=Path(workspace), on_output=show)
                await first_of(process.exited, self._stop, timeout=settings.foreground_s)
                exited = process.exited.result() if process.exited.done() else None
                process.stop()
                ended = await asyncio.shield(process.ended)
                self.output = shell.output(_CALL, limit=_KEPT_CHARS).text
            finally:
                await shell.aclose()
        if ended.confirmed_at is None:
            return "Its stop is not confirmed: some of its processes may still run."
        if exited:
            return _how_it_exited(exited)
        too_long = f" after {settings.foreground_s:g} s. Run it in another terminal, or raise INTERLOCK_FOREGROUND_S"
        return f"Stopped{'' if self._stop.done() else too_long}."


def _how_it_exited(exited: "Exit") -> str | None:
    how = f"Ended by signal {exited.signal}." if exited.signal else exited.status and f"Exit status {exited.status}."
    return " ".join(filter(None, [how or "", "What it left running was stopped." * exited.left_children])) or None
