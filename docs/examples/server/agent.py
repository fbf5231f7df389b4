"""Interlock behind a lint gate. In this folder, with a model set as for the command line:

    WORKSPACE=~/my-project langgraph dev

The server brings the checkpointer. Keep the workspace outside this folder, where a changed file restarts the server.
"""

import os
import subprocess
import sys
import tempfile

from interlock import Deny, Proposed, create_graph

RUFF = [sys.executable, "-P", "-m", "ruff", "check", "--quiet", "--no-cache", "--no-fix", "--output-format=concise"]


def lint_gate(proposed: Proposed) -> Deny | None:
    """Sends Python that ruff finds fault with back to the model, so that a person is asked only about the rest."""
    for path, content in proposed.files.items():
        if path.endswith(".py") and content is not None:
            command = [*RUFF, f"--stdin-filename={path}", "-"]
            done = subprocess.run(command, input=content, cwd=proposed.workspace, capture_output=True, check=False)
            if done.returncode:
                return Deny(f"Fix these first:\n{(done.stdout + done.stderr).decode(errors='replace')}")
    return None


graph = create_graph(os.environ.get("WORKSPACE") or tempfile.mkdtemp(prefix="interlock-"), policy=lint_gate)
