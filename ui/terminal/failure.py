"""Turns whatever ends a command into one message and an exit code, never a traceback."""

import io
import json
import os
import sys
from collections.abc import Callable, Sequence

from ...domain.errors import InterlockError
from .screen import Screen


def exit_code_of(command: Callable[[], object], args: Sequence[str]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        code = command()
        _drop_what_cannot_be_written()
        return code if isinstance(code, int) else 0
    except BaseException as error:
        if isinstance(error, SystemExit) or os.environ.get("INTERLOCK_TRACEBACK"):
            raise
        code, message = _explained(error, args)
    Screen(sys.stderr).say(("red", message))
    if "--json" in args:
        Screen(sys.stdout).say(json.dumps({"error": message}))
    return code


def _drop_what_cannot_be_written() -> None:
    """Flushes now. With the terminal gone, the interpreter's last flush would fail and change the exit code."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _explained(error: BaseException, args: Sequence[str]) -> tuple[int, str]:
    if isinstance(error, InterlockError):
        return error.exit_code, str(error)
    if type(error).__name__ in ("KeyboardInterrupt", "CancelledError", "Abort"):
        return 130, "Interrupted."
    if format_message := getattr(error, "format_message", None):  # Typer's own usage errors
        context = getattr(error, "ctx", None)
        stopped = (said := format_message()) + ("" if said.endswith((".", "?", ")")) else ".")
        hint = " Flags follow the command." if args[0].startswith("-") else ""
        if args[0].isalpha() and context and context.parent is None:
            hint = " For a task of one word: interlock chat TASK."
        return 2, f"{stopped}{hint} See: {context.command_path if context else 'interlock'} --help"
    if isinstance(error, ModuleNotFoundError):
        return 2, f"The package {error.name} is missing. In a clone, install with: python -m pip install ."
    if isinstance(error, OSError):
        where = f": {error.filename}" if error.filename else ""
        return 1, f"{error.strerror or error}{where}. Correct that, then try again."
    return 1, f"Interlock met an unexpected {type(error).__name__}: {error}. To see where, set INTERLOCK_TRACEBACK=1."
