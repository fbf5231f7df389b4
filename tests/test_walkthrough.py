"""The contributors' pages name code as `file.py:name`, so that a rename cannot leave them behind."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = ("docs/architecture.md", "CONTRIBUTING.md")


def defines(path, name):
    scope = ast.parse((ROOT / path).read_text(encoding="utf-8"))
    for part in name.split(".") if name else ():
        scope = next((node for node in scope.body if getattr(node, "name", None) == part), None)
        if scope is None:
            return False
    return True


@pytest.mark.parametrize("page", PAGES)
def test_every_file_and_function_that_the_page_names_exists(page):
    named = re.findall(r"`(\w+/[\w/]+\.py)(?::([\w.]+))?`", (ROOT / page).read_text(encoding="utf-8"))
    assert named
    assert [(path, name) for path, name in named if not defines(path, name)] == []
