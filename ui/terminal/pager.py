"""Shows a long diff in the user's pager."""

import os
import subprocess
import sys
from collections.abc import Iterable

from ...domain.errors import UsageError
from ...domain.tasks import start_thread
from .invocation import EDITOR_OPEN
from .screen import Line, Screen

_NOT_STARTED = (126, 127)


async def page(lines: Iterable[Line]) -> None:
    """Raises `UsageError` if the pager cannot be started."""
    stream = sys.__stdout__ if sys.__stdout__ and sys.__stdout__.isatty() else sys.__stderr__
    pager, screen = os.environ.get("PAGER", "").strip() or "less", Screen(stream)
    text = "".join(screen.rendered(line) + "\n" for line in lines).encode(errors="backslashreplace")
    environment = os.environ | {"LESS": f"{os.environ.get('LESS', '-FX')} -R"}  # or less spells out the colours
    EDITOR_OPEN.set()
    try:
        done = await start_thread(
            lambda: subprocess.run(["sh", "-c", pager], input=text, stdout=stream, env=environment)
        )
    finally:
        EDITOR_OPEN.clear()
    if done.returncode in _NOT_STARTED:
        raise UsageError(f"The pager ({pager}) could not be started. Check $PAGER.")
