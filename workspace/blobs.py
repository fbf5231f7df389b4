"""The blob store: bytes under their SHA-256, in one SQLite file that every owner shares.

Large content is given and read back as a stream. It is stored as chunks, and its own row lists their digests.
"""

import errno
import fcntl
import hashlib
import os
import re
import sqlite3
import threading
import time
import zlib
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from ..domain.advice import Advice, Do
from ..domain.errors import StoreError
from .chunks import chunks_of

FORMAT = 2
"""A store has format 1 until it holds a blob that needs others, which a collection of that format would not keep."""
BUSY_S = 60
# A commit holds the write lock that all owners share, so its size is bounded.
BATCH_BYTES = 8 << 20
BATCH_BLOBS = 8000

Content = bytes | Iterable[bytes]
"""All the bytes, or a stream of blocks."""

_RAW, _ZLIB, _CHUNKS, _INDEX = 0, 1, 2, 3
_DIGEST = re.compile(rb'"([0-9a-f]{64})"')
_SAMPLE = 16 << 10
_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS blobs (
    id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, put_at REAL NOT NULL, codec INTEGER NOT NULL,
    data BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS notes (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
PRAGMA user_version = 1;
COMMIT;
"""
# Putting bytes again repairs a damaged copy of them.
_PUT = """
INSERT INTO blobs (digest, put_at, codec, data) VALUES (?, ?, ?, ?)
ON CONFLICT (digest) DO UPDATE SET put_at = excluded.put_at, codec = excluded.codec, data = excluded.data
"""


_RESERVE = 16 << 20
_SMALL = 16 << 10


class LostBlobError(StoreError):
    """The store works, but this content is missing from it or damaged."""


def digest_of(data: Content) -> str:
    whole = hashlib.sha256()
    for block in (data,) if isinstance(data, bytes) else data:
        whole.update(block)
    return whole.hexdigest()


@contextmanager
def as_store_error(folder: Path) -> Generator[None]:
    """Turn a failure of the state folder into its cause and the next step."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        advice: list[Advice] = []
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            step = "Move that folder away to start afresh; earlier effects can then no longer be reverted."
        elif code == sqlite3.SQLITE_BUSY:
            step = "Another process is holding it. Try again when that one has finished."
        else:
            step = "Check that the folder is writable and that its disk has free space."
            advice.append(Advice(Do.FREE_SPACE))
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise StoreError(f"Cannot use {folder}: {cause}. {step}", advice=advice) from error


class Blobs:
    """Content-addressed bytes, and a few named notes that must outlive a crash."""

    def __init__(self, folder: Path, *, before_use: Callable[[], None] = lambda: None) -> None:
        """`before_use` may raise, to end a long job between two of its statements."""
        self.folder, self.before_use = folder, before_use
        self._file = folder / "blobs.db"
        self._mutex = threading.Lock()
        self._db: sqlite3.Connection | None = None

    def put(self, data: Content) -> str:
        """Save `data` durably, and return its digest."""
        if not isinstance(data, bytes):
            return self._put_stream(data)
        digest = digest_of(data)
        self.put_many([(digest, data)])
        return digest

    def _put_stream(self, blocks: Iterable[bytes]) -> str:
        whole, batch, parts, known = hashlib.sha256(), Batch(self), list[str](), set[str]()
        for chunk in chunks_of(blocks):
            whole.update(chunk)
            if (part := digest_of(chunk)) not in known and not self._renew(part):
                batch.put(chunk)
            parts.append(part)
            known.add(part)
        batch.flush()
        if len(parts) > 1:
            self._put_rows([(whole.hexdigest(), _CHUNKS, bytes.fromhex("".join(parts)))])
        return whole.hexdigest()

    def _renew(self, digest: str) -> bool:
        """Counts a blob as put now, if it is there and undamaged. That is quicker than putting it again."""
        if not self.intact([digest]):
            return False
        with self._writing() as db:
            sql = "UPDATE blobs SET put_at = ? WHERE digest = ?"
            return db.execute(sql, (time.time(), bytes.fromhex(digest))).rowcount > 0

    def put_index(self, data: bytes) -> str:
        """Save JSON that names other blobs. They are kept for as long as it is."""
        digest = digest_of(data)
        self._put_rows([(digest, _INDEX, zlib.compress(data, 1))])
        return digest

    def put_many(self, blobs: Sequence[tuple[str, bytes]]) -> None:
        """Save (digest, data) pairs in one durable commit."""
        self._put_rows([(digest, *_pack(data)) for digest, data in blobs])

    def _put_rows(self, rows: Sequence[tuple[str, int, bytes]]) -> None:
        now = time.time()
        with self._writing() as db:
            self._check_free_space(sum(len(data) for _, _, data in rows))
            db.executemany(_PUT, [(bytes.fromhex(digest), now, codec, data) for digest, codec, data in rows])
            if any(codec >= _CHUNKS for _, codec, _ in rows):
                db.execute(f"PRAGMA user_version = {FORMAT}")

    def _check_free_space(self, size: int) -> None:
        """Refuse a write that would nearly fill the disk, so that the ledger can still record the failure."""
        disk = os.statvfs(self.folder)
        reserve = min(_RESERVE, disk.f_blocks * disk.f_frsize // 4)
        if size > _SMALL and disk.f_blocks and disk.f_bavail * disk.f_frsize - 2 * size < reserve:  # log, then file
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def get(self, digest: str) -> bytes:
        """The bytes with this digest. They are verified, so damage never reaches a workspace."""
        return b"".join(self.stream(digest))

    def stream(self, digest: str) -> Iterator[bytes]:
        """The same in blocks, for content of any size. They are known to be right only once the last has come."""
        codec, packed = self._row(digest, digest)
        rows = (self._row(part, digest) for part in _named(codec, packed)) if codec == _CHUNKS else [(codec, packed)]
        whole = hashlib.sha256()
        for row in rows:
            if (data := _unpack(*row)) is None:
                raise self._lost(digest, "damaged")
            whole.update(data)
            yield data
        if whole.hexdigest() != digest:
            raise self._lost(digest, "damaged")

    def verify(self, digest: str) -> None:
        """Raises `LostBlobError` unless the content can be read back."""
        for _ in self.stream(digest):
            pass

    def _row(self, digest: str, whole: str) -> tuple[int, bytes]:
        try:
            key = bytes.fromhex(digest)
        except ValueError:
            key = b""
        with self._connected() as db:
            rows = db.execute("SELECT codec, CAST(data AS BLOB) FROM blobs WHERE digest = ?", (key,)).fetchall()
        if not rows:
            raise self._lost(whole, "missing")
        return rows[0]

    def _lost(self, digest: str, how: str) -> LostBlobError:
        return LostBlobError(
            f"The saved copy {digest[:12]} in {self.folder} is {how}, "
            "so nothing is restored from it. Use your version control or a backup instead."
        )

    def intact(self, digests: Sequence[str]) -> set[str]:
        """Those that are there and undamaged. It reads hundreds at once, so they should be small."""
        found: set[str] = set()
        for start in range(0, len(digests), 500):
            keys = [bytes.fromhex(digest) for digest in digests[start : start + 500]]
            sql = f"SELECT digest, codec, CAST(data AS BLOB) FROM blobs WHERE digest IN ({','.join('?' * len(keys))})"
            with self._connected() as db:
                rows = db.execute(sql, keys).fetchall()
            for key, codec, packed in rows:
                if (data := _unpack(codec, packed)) is not None and digest_of(data) == key.hex():
                    found.add(key.hex())
        return found

    def note(self, key: str) -> str | None:
        with self._connected() as db:
            rows = db.execute("SELECT value FROM notes WHERE key = ?", (key,)).fetchall()
        return rows[0][0] if rows else None

    def set_note(self, key: str, value: str | None) -> None:
        """Record a note durably. None removes it."""
        with self._writing() as db:
            if value is None:
                db.execute("DELETE FROM notes WHERE key = ?", (key,))
            else:
                db.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (key, value))

    def sweep(self, keep: Iterable[str], put_before: float) -> None:
        """Remove what is neither in `keep` nor was put since `put_before`, nor is named by one of those."""
        last, keep = 0, self._with_named(set(keep), put_before)
        while True:
            with self._connected() as db:
                rows = db.execute("SELECT id, digest FROM blobs WHERE id > ? ORDER BY id LIMIT 1000", (last,))
                found: list[tuple[int, bytes]] = rows.fetchall()
            if not found:
                return
            last = found[-1][0]
            if unused := [(key, put_before) for _, key in found if key.hex() not in keep]:
                # The age is tested by the DELETE itself: an owner may put the same bytes at any moment.
                with self._writing() as db:
                    db.executemany("DELETE FROM blobs WHERE digest = ? AND put_at < ?", unused)

    def _with_named(self, keep: set[str], put_before: float) -> set[str]:
        with self._connected() as db:
            rows = db.execute("SELECT digest, put_at FROM blobs WHERE codec >= ?", (_CHUNKS,)).fetchall()
        unread: dict[str, float] = {key.hex(): put_at for key, put_at in rows}
        while due := [digest for digest, put_at in unread.items() if digest in keep or put_at >= put_before]:
            for digest in due:
                del unread[digest]
                keep.update(_named(*self._row(digest, digest)))
        return keep

    def shrink(self) -> int:
        """Give free pages back to the disk, a few at a time. Returns how many bytes that was."""
        freed = 0
        while True:
            with self._connected() as db:
                before = _pragma(db, "freelist_count")
                db.executescript("PRAGMA incremental_vacuum(512)")
                pages = before - _pragma(db, "freelist_count")
                if pages <= 0:
                    db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                    return freed
                freed += pages * _pragma(db, "page_size")

    def close(self) -> None:
        """Close the file. A later use opens it again."""
        with self._mutex:
            if self._db is not None:
                self._db.close()
                self._db = None

    @contextmanager
    def _connected(self) -> Generator[sqlite3.Connection]:
        self.before_use()
        with self._mutex, as_store_error(self.folder):
            if self._db is None:
                self._db = self._connect()
            yield self._db

    @contextmanager
    def _writing(self) -> Generator[sqlite3.Connection]:
        with self._connected() as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def _connect(self) -> sqlite3.Connection:
        if not self._file.exists():
            self._create()
        db = sqlite3.connect(self._file, timeout=BUSY_S, isolation_level=None, check_same_thread=False)
        try:
            if _pragma(db, "user_version") > FORMAT:
                raise StoreError(f"{self._file} was written by a newer version of Interlock. Upgrade Interlock.")
            db.executescript(
                "PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST; PRAGMA cache_size = -16384;"
                "PRAGMA wal_autocheckpoint = 100; PRAGMA journal_size_limit = 524288;"
            )
        except BaseException:
            db.close()
            raise
        return db

    def _create(self) -> None:
        """Build the database under a temporary name, because switching to WAL fails beside another connection."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self.folder / f"new-{os.urandom(8).hex()}.db"
        try:
            draft.touch(0o600)
            with closing(sqlite3.connect(draft, isolation_level=None)) as db:
                db.executescript(f"PRAGMA auto_vacuum = INCREMENTAL; {_SCHEMA} PRAGMA journal_mode = WAL;")
            with _flocked(self.folder) as folder:
                if not self._file.exists():
                    draft.rename(self._file)
                os.fsync(folder)
        finally:
            draft.unlink(missing_ok=True)


class Batch:
    """Many puts that share their commits. None of them is durable before `flush`."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._waiting: dict[str, bytes] = {}
        self._bytes = 0

    def put(self, data: Content, stored: Container[str] = ()) -> str:
        """`stored` holds digests that are known to be in the store and safe from gc."""
        if not isinstance(data, bytes):
            return self._blobs.put(data)
        digest = digest_of(data)
        if digest not in stored and digest not in self._waiting:
            self._waiting[digest] = data
            self._bytes += len(data)
            if self._bytes >= BATCH_BYTES or len(self._waiting) >= BATCH_BLOBS:
                self.flush()
        return digest

    def flush(self) -> None:
        if self._waiting:
            self._blobs.put_many(list(self._waiting.items()))
            self._waiting, self._bytes = {}, 0


@contextmanager
def _flocked(folder: Path) -> Generator[int]:
    fd = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield fd
    finally:
        os.close(fd)


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return db.execute(f"PRAGMA {name}").fetchall()[0][0]


def _pack(data: bytes) -> tuple[int, bytes]:
    """Compress, unless the bytes are few or a sample shows that it is not worth the time."""
    if len(data) < 512 or (len(data) > 4 * _SAMPLE and len(zlib.compress(data[:_SAMPLE], 1)) > 0.9 * _SAMPLE):
        return _RAW, data
    packed = zlib.compress(data, 1)
    return (_ZLIB, packed) if len(packed) < len(data) else (_RAW, data)


def _unpack(codec: int, packed: bytes) -> bytes | None:
    try:
        return zlib.decompress(packed) if codec in (_ZLIB, _INDEX) else packed
    except zlib.error:
        return None


def _named(codec: int, packed: bytes) -> list[str]:
    """The digests of a large blob's chunks, or those in an index."""
    if codec == _CHUNKS:
        return [packed[start : start + 32].hex() for start in range(0, len(packed), 32)]
    return [digest.decode() for digest in _DIGEST.findall(_unpack(codec, packed) or b"")]
