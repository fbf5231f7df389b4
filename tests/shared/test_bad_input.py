"""Wrong URLs and wrong databases: one clear message, and never the password."""

import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from kit import shell

from interlock import InterlockError, calls, say
from interlock.ledger.store import Ledger

SECRET = "hunter2"


def refusal(home, url):
    with pytest.raises(InterlockError) as caught:
        Ledger(home, url)
    return caught.value.exit_code, "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("mysql://interlock:{secret}@{at}/postgres", "not a PostgreSQL URL"),
        ("host=127.0.0.1 password={secret}", "not a PostgreSQL URL"),
        ("postgresql://interlock:{secret}%zz@{at}/postgres", "cannot be read"),
        ("postgresql://interlock:a@{secret}@{at}/postgres", "cannot be read"),
        ("postgresql://interlock:{secret}/b@{at}/postgres", "cannot be read"),
        ("postgresql://interlock:{secret}@127.0.0.1:99999/postgres", "cannot be read"),
        ("postgresql://interlock:{secret}@{at}/postgres?nonsense=1", "cannot be read"),
        ("postgresql://interlock:{secret}@{at}/postgres?sslmode=nonsense", "sslmode"),
        ("postgresql://interlock:{secret}@{at}/postgres?connect_timeout=soon", "connect_timeout"),
        ("postgresql://interlock:{secret}@{at}/postgres", "authentication failed"),
        ("postgresql://interlock@{at}/postgres?password={secret}", "authentication failed"),
        ("postgresql://interlock:{password}@{at}/absent", "does not exist"),
    ],
)
def test_a_wrong_url_is_a_usage_error_without_its_password(tmp_path, postgres, url, words):
    url = url.format(secret=SECRET, password=postgres.password, at=f"127.0.0.1:{postgres.port}")
    code, said = refusal(tmp_path, url)
    assert code == 2 and words in said and SECRET not in said and postgres.password not in said


def test_a_database_that_is_down_is_one_line_from_every_kind_of_command(shop, postgres):
    postgres.stop()
    for args in (["threads"], ["run", "go"], ["worker"]):
        [line] = shop.text(*args, code=1).splitlines()
        assert "cannot be reached" in line and postgres.password not in line
    assert not shop.model.count


def test_a_database_with_someone_elses_tables_is_left_alone(tmp_path, postgres, database_url):
    with postgres.connect(database_url) as connection:
        connection.execute("CREATE TABLE events (theirs TEXT)")
        code, said = refusal(tmp_path, database_url)
        assert code == 2 and "a database of its own" in said
        assert connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall() == [
            ("events",)
        ]
        connection.execute("CREATE SCHEMA ours")
    Ledger(tmp_path, database_url + "?options=-csearch_path%3Dours").close()


@pytest.mark.parametrize("absent", ["psycopg", "langgraph.checkpoint.postgres"])
def test_a_missing_extra_is_named(shop, absent):
    script = f"import sys; sys.modules[{absent!r}] = None; from interlock.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "threads"], env=shop.env, cwd=shop.ws, capture_output=True)
    assert done.returncode == 2 and b"[postgres]" in done.stderr


def test_a_quick_command_does_not_load_langgraph(shop):
    said = shop.text("threads", env=shop.env | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "psycopg" in said and "langchain_core" not in said and "langgraph.graph" not in said


async def test_a_command_never_sees_the_password(shop, postgres):
    shop.env["PGPASSWORD"] = postgres.password
    shop.model.will(calls(shell("env > ../environment")), say("done"))
    async with shop.harness(approve="all") as harness:
        await harness.run("go")
    seen = (shop.root / "environment").read_text()
    assert "PATH=" in seen and postgres.password not in seen


async def test_workers_that_set_up_the_checkpointer_at_once_all_succeed(tmp_path, database_url):
    from interlock.graph.postgres import SharedSaver  # needs the extra, without which this test is skipped

    ledgers, together = [Ledger(tmp_path, database_url) for _ in range(4)], Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        savers = list(pool.map(lambda ledger: (together.wait(), SharedSaver(ledger.db))[1], ledgers))
    assert [await saver.aget_tuple({"configurable": {"thread_id": "t"}}) for saver in savers] == [None] * 4
    assert ledgers[0].db.value("SELECT COUNT(*) FROM checkpoint_migrations") == len(SharedSaver.MIGRATIONS)
    for ledger in ledgers:
        ledger.close()
