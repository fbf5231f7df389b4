from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import pytest

from interlock import StoreError, UsageError
from interlock.domain.options import Options
from interlock.ledger import threads
from interlock.ledger.migrations import MIGRATIONS, THREAD_TABLES, migrate
from interlock.ledger.store import Ledger


@pytest.fixture
def ledger(tmp_path, database_url):
    with closing(Ledger(tmp_path, database_url)) as ledger:
        threads.create(ledger, "t", "/shop", Options())
        yield ledger


def applied(db):
    return sorted(row["name"] for row in db.all("SELECT name FROM ledger_migrations"))


def test_several_that_open_an_empty_store_at_once_migrate_it_once(tmp_path, database_url):
    together = Barrier(6)

    def open_it(_):
        together.wait()
        with closing(Ledger(tmp_path, database_url)) as ledger:
            return ledger.host, applied(ledger.db), all(map(ledger.db.has_table, THREAD_TABLES))

    with ThreadPoolExecutor(6) as pool:
        seen = list(pool.map(open_it, range(6)))
    assert seen == [(seen[0][0], sorted(MIGRATIONS), True)] * 6


def test_a_newer_schema_is_refused_and_left_as_it_is(ledger, tmp_path, database_url):
    ledger.db.insert("ledger_migrations", name="999_from_the_future", applied_at="later")
    with pytest.raises(UsageError, match=r"newer version.*999_from_the_future") as caught:
        Ledger(tmp_path, database_url)
    assert "://" not in str(caught.value)
    assert threads.get(ledger.db, "t").workspace == "/shop"


def test_a_later_step_keeps_what_the_first_schema_held(ledger, monkeypatch):
    monkeypatch.setitem(MIGRATIONS, "900_colour", "ALTER TABLE threads ADD COLUMN colour TEXT DEFAULT 'blue'")
    migrate(ledger.db)
    assert ledger.db.all("SELECT id, colour FROM threads") == [{"id": "t", "colour": "blue"}]


def test_a_step_that_fails_leaves_none_of_itself_behind(ledger, monkeypatch):
    before = applied(ledger.db)
    monkeypatch.setitem(MIGRATIONS, "900_broken", "CREATE TABLE half (id TEXT); NOT SQL")
    with pytest.raises(StoreError):
        migrate(ledger.db)
    assert applied(ledger.db) == before and not ledger.db.has_table("half")


@pytest.mark.parametrize("text", ["nul\0inside", "lone \udc80 surrogate", "100% ? $1 ' \\", "\x1e\x1fjson:1", "日本語"])
def test_any_text_comes_back_exactly(ledger, text):
    ledger.db.insert("prompts", thread="t", run="r", text=text)
    assert ledger.db.value("SELECT text FROM prompts WHERE text = ?", text) == text


def test_an_attachment_that_an_older_release_stored_stays_one(ledger):
    for seq, text in enumerate(["see\n\nThe attached file a, which is data:\n```\nx\n```", "typed"]):
        ledger.db.insert("messages", thread="t", agent="", seq=seq, role="user", text=text)
    ledger.db.run("DELETE FROM ledger_migrations WHERE name LIKE ?", "%old_attachments")
    migrate(ledger.db)
    assert [row["attached_at"] for row in ledger.db.all("SELECT attached_at FROM messages ORDER BY seq")] == [0, None]
