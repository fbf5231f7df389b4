import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from workspace_rig import Rig, in_child

from interlock.domain.errors import StoreError
from interlock.workspace.blobs import Blobs


def tamper(folder, statement):
    with closing(sqlite3.connect(folder / "blobs.db")) as db, db:
        db.execute(statement)


@pytest.mark.parametrize("data", [b"", b"short", b"text " * 50_000, os.urandom(100_000)], ids=len)
def test_bytes_come_back_and_damage_is_refused_until_they_are_put_again(tmp_path, data):
    with closing(Blobs(tmp_path)) as blobs:
        digest = blobs.put(data)
        assert blobs.get(digest) == data
        tamper(tmp_path, "UPDATE blobs SET data = x'00'")
        with pytest.raises(StoreError, match="damaged"):
            blobs.get(digest)
        assert blobs.get(blobs.put(data)) == data


@pytest.mark.parametrize("digest", ["0" * 64, "not a digest"])
def test_a_missing_blob_is_said_to_be_missing(tmp_path, digest):
    with closing(Blobs(tmp_path)) as blobs, pytest.raises(StoreError, match="missing"):
        blobs.get(digest)


def test_a_put_survives_a_kill(tmp_path):
    code = "Path('digest').write_text(rig.blobs.put(b'kept')); os.kill(os.getpid(), signal.SIGKILL)"
    assert in_child(tmp_path, code) == -9
    with Rig(tmp_path) as rig:
        assert rig.blobs.get((tmp_path / "digest").read_text()) == b"kept"


def test_many_owners_can_make_and_fill_one_store_at_once(tmp_path):
    def put(number):
        with closing(Blobs(tmp_path / "new")) as blobs:
            return blobs.put(b"%d" % number)

    with ThreadPoolExecutor(8) as pool, closing(Blobs(tmp_path / "new")) as blobs:
        assert [int(blobs.get(digest)) for digest in pool.map(put, range(40))] == list(range(40))


def test_a_newer_or_broken_store_is_refused_with_a_next_step(tmp_path):
    with closing(Blobs(tmp_path)) as blobs:
        blobs.put(b"x")
    tamper(tmp_path, "PRAGMA user_version = 99")
    with pytest.raises(StoreError, match="Upgrade"):
        blobs.put(b"x")
    (tmp_path / "blobs.db").write_bytes(b"garbage" * 1000)
    with pytest.raises(StoreError, match="Move that folder"):
        blobs.put(b"x")
