"""Opens a proposal's files in the user's editor."""

import os
import subprocess
import tempfile
from pathlib import Path

from ...domain.encoding import UTF8, detect
from ...domain.errors import UsageError
from ...domain.tasks import start_thread
from ...harness.api import Harness
from .invocation import EDITOR_OPEN


async def edit_proposal(harness: Harness, request: str, *, to_stderr: bool = False) -> dict[str, str]:
    """Returns the text of each file that the user changed. The workspace is not touched."""
    proposed = await harness.proposed_files(request)
    if not proposed:
        raise UsageError(f"Request {request} writes no file that could be edited. Approve or reject it as it is.")
    editor = os.environ.get("EDITOR") or os.environ.get("VISUAL") or "vi"
    edited: dict[str, str] = {}
    with tempfile.TemporaryDirectory(prefix="interlock-edit-") as folder:
        for number, (path, text) in enumerate(proposed.items()):
            copy = Path(folder, str(number), Path(path).name)
            copy.parent.mkdir()
            written = text.encode(errors="surrogateescape")
            copy.write_bytes(written)
            status = await _open(editor, copy, to_stderr=to_stderr)
            if status or not copy.is_file():
                raise UsageError(
                    f"The editor ({editor}) ended with status {status}, so nothing was decided. Check $EDITOR."
                )
            if (saved := copy.read_bytes()) != written:
                edited[path] = (detect(saved) or UTF8).decode(saved, "surrogateescape")
    return edited


async def _open(editor: str, path: Path, *, to_stderr: bool) -> int:
    # $EDITOR is a command line. The file's name comes from the model, so it goes in as an argument, never as code.
    argv = ["sh", "-c", f'{editor} "$@"', "sh", path]
    EDITOR_OPEN.set()
    try:
        return await start_thread(lambda: subprocess.call(argv, stdout=2 if to_stderr else None))
    finally:
        EDITOR_OPEN.clear()
