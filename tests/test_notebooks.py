import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from kit import OFFLINE

pytestmark = pytest.mark.system

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
EXECUTE = """
import sys, nbclient, nbformat
book = nbclient.execute(nbformat.read(sys.argv[1], 4), timeout=120)
assert all(cell.execution_count for cell in book.cells if cell.cell_type == "code")
"""


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_its_own_assertions_hold(path, tmp_path):
    environment = OFFLINE | {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", EXECUTE, path], cwd=path.parent, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_saved_with_outputs_that_name_no_local_path(path):
    cells = [cell for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code"]
    assert all(cell["execution_count"] for cell in cells)
    assert not re.search(r"/(tmp|var|home|Users)/", json.dumps([cell["outputs"] for cell in cells]))
