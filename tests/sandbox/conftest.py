"""These tests work outside /tmp, which the sandbox replaces and where a fault would therefore not show."""

import tempfile
from pathlib import Path

import pytest
from draft_kit import SUPPORT
from kit import Shop

from interlock.workspace.layers import remove_tree


@pytest.fixture
def shop(database_url):
    if SUPPORT.draft:
        pytest.skip(SUPPORT.draft)
    shop = Shop(tempfile.mkdtemp(prefix="interlock-test-", dir=Path.home()), database_url)
    shop.user = shop.root / "user"
    yield shop
    shop.close()
    remove_tree(shop.root)
    assert not shop.model.faults
