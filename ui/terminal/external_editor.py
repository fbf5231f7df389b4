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
    written = {path: text.encode(errors="surrogateescape") for path, text in proposed.items()}
    with tempfile.TemporaryDirectory(prefix="interlock-edit-") as folder:
        copies = {path: Path(folder, path) for path in proposed}
        for path, copy in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(written[path])
        together = (await harness.request(request)).is_draft  # which may have dozens of files
        for files in [[*copies.values()]] if together else [[copy] for copy in copies.values()]:
            status = await _open(editor, files, to_stderr=to_stderr)
            if status or not all(map(Path.is_file, files)):
                raise UsageError(
                    f"The editor ({editor}) ended with status {status}, so nothing was decided. Check $EDITOR."
                )
        saved = {path: data for path, copy in copies.items() if (data := copy.read_bytes()) != written[path]}
    return {path: (detect(data) or UTF8).decode(data, "surrogateescape") for path, data in saved.items()}


async def _open(editor: str, files: list[Path], *, to_stderr: bool) -> int:
    # $EDITOR is a command line. The file's name comes from the model, so it goes in as an argument, never as code.
    argv = ["sh", "-c", f'{editor} "$@"', "sh", *files]
    EDITOR_OPEN.set()
    try:
        return await start_thread(lambda: subprocess.call(argv, stdout=2 if to_stderr else None))
    finally:
        EDITOR_OPEN.clear()
