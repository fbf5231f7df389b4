"""A throwaway PostgreSQL server on loopback, for tests, benchmarks and crash trials."""

import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from importlib.util import find_spec
from itertools import count
from pathlib import Path

_USER = "interlock"

# Runs the server until a line or the end of input arrives, so that it ends even if its owner is killed.
_KEEPER = """
"$@" & server=$!
read -r signal || abandoned=1
kill -CONT $server; kill -"${signal:-QUIT}" $server; wait $server
[ -z "$abandoned" ] || rm -rf "$PWD"
"""


def _binaries():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = found[-1] if found else shutil.which("initdb")
    return initdb and Path(initdb).resolve().parent


def missing():
    """Why no server can be started here, or None."""
    if not find_spec("psycopg") or not find_spec("langgraph.checkpoint.postgres"):
        return "the postgres extra is not installed: pip install '.[postgres]'"
    return None if _binaries() else "PostgreSQL's initdb was not found: apt-get install postgresql"


def _account():
    """PostgreSQL refuses to run as root."""
    if os.geteuid():
        return {}
    try:
        entry = pwd.getpwnam("postgres")
    except KeyError:
        entry = pwd.getpwnam("nobody")
    return {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": []}


class Postgres:
    """Running from the moment it is made until `close`, or the end of its `with` block."""

    def __init__(self, *, durable=True, **settings):
        """Without `durable` it skips fsync, which only a power cut could tell. `settings` are the server's own."""
        self.password = secrets.token_hex(12)
        self.folder = Path(tempfile.mkdtemp(prefix="interlock-pg-"))
        self._settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", "fsync": durable} | settings
        self._as = _account() | {"cwd": self.folder, "env": {"PATH": os.defpath, "LC_ALL": "C"}}
        self._numbers = count(1)
        self._keeper = None
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = self.url_of("postgres")
        try:
            self._initialise()
            self.start()
        except BaseException:
            self.close()
            raise

    def _initialise(self):
        (self.folder / "password").write_text(self.password)
        if "user" in self._as:
            for path in (self.folder, self.folder / "password"):
                os.chown(path, self._as["user"], self._as["group"])
        options = ["-D", "data", "-U", _USER, "-E", "UTF8", "-A", "scram-sha-256", "--pwfile=password", "--no-sync"]
        done = subprocess.run([_binaries() / "initdb", *options], capture_output=True, text=True, **self._as)
        assert done.returncode == 0, done.stderr

    def url_of(self, database):
        return f"postgresql://{_USER}:{self.password}@127.0.0.1:{self.port}/{database}"

    def connect(self, url=None):
        import psycopg

        return psycopg.connect(url or self.url, autocommit=True, connect_timeout=5)

    def fresh_database(self):
        """Returns the URL of a new, empty database."""
        name = f"fresh_{next(self._numbers)}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url_of(name)

    def drop_database(self, url):
        with self.connect() as connection:
            connection.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    @property
    def pid(self):
        return int((self.folder / "data" / "postmaster.pid").read_text().partition("\n")[0])

    def start(self):
        """Returns once it takes connections. Does nothing if it is running."""
        import psycopg

        if self._keeper:
            return
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        server = [_binaries() / "postgres", "-D", "data", "-p", str(self.port), *settings]
        with (self.folder / "log").open("a") as log:
            self._keeper = subprocess.Popen(
                ["sh", "-c", _KEEPER, "keeper", *server],
                **{"stdin": subprocess.PIPE, "stdout": log, "stderr": log, "start_new_session": True} | self._as,
            )
        deadline = time.monotonic() + 60
        while True:
            try:
                self.connect().close()
                return
            except psycopg.OperationalError:
                assert time.monotonic() < deadline, (self.folder / "log").read_text()[-2000:]
                time.sleep(0.02)

    def stop(self, *, crash=False):
        """With `crash` there is no checkpoint, so the next start recovers from the write-ahead log."""
        keeper, self._keeper = self._keeper, None
        if keeper:
            keeper.communicate(b"QUIT\n" if crash else b"INT\n", timeout=120)

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def close(self):
        self.stop(crash=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
