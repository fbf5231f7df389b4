import json
import os
import random
import sqlite3
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from workspace_rig import Rig, in_child

from interlock.domain.errors import StoreError
from interlock.workspace.blobs import Blobs, digest_of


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


def stored(folder):
    with closing(sqlite3.connect(folder / "blobs.db")) as db:
        return db.execute("SELECT COUNT(*) FROM blobs").fetchone()[0]


def blocks(data):
    return (data[start : start + (1 << 20)] for start in range(0, len(data), 1 << 20))


@pytest.mark.parametrize("kind", ["binary", "text"])
def test_a_stream_with_an_insertion_shares_most_chunks(tmp_path, kind):
    text = b"".join(b"row %040d\n" % n for n in range(400_000))
    data = text if kind == "text" else random.Random(1).randbytes(len(text))
    changed = data[:1000] + b"inserted" * 50 + data[1000:]
    with closing(Blobs(tmp_path)) as blobs:
        assert blobs.put(blocks(data)) == digest_of(data)
        before = stored(tmp_path)
        assert blobs.get(blobs.put(blocks(changed))) == changed
    assert before > 12
    assert stored(tmp_path) - before <= 3


def test_a_stream_takes_bounded_memory(tmp_path):
    tracemalloc.start()
    with closing(Blobs(tmp_path)) as blobs:
        size = sum(map(len, blobs.stream(blobs.put(bytes([n + 11]) * (1 << 20) for n in range(64)))))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size == 64 << 20
    assert peak < 24 << 20


def test_a_sweep_keeps_what_a_kept_index_names_with_its_chunks(tmp_path):
    data = os.urandom(4 << 20)
    with closing(Blobs(tmp_path)) as blobs:
        large = blobs.put(blocks(data))
        index = blobs.put_index(json.dumps([large]).encode())
        blobs.sweep({index}, time.time() + 1)
        assert blobs.get(large) == data
        blobs.sweep(set(), time.time() + 1)
    assert stored(tmp_path) == 0


def test_a_damaged_chunk_is_refused_until_the_stream_is_put_again(tmp_path):
    data = os.urandom(4 << 20)
    with closing(Blobs(tmp_path)) as blobs:
        digest = blobs.put(blocks(data))
        tamper(tmp_path, "UPDATE blobs SET data = x'00' WHERE id = 2")
        with pytest.raises(StoreError, match="damaged"):
            blobs.verify(digest)
        assert blobs.get(blobs.put(blocks(data))) == data
