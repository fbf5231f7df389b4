"""The mount and network namespaces that a thread's sandboxed commands share, and the process that holds them.

Two overlays on one upper folder would not see each other's writes, and a test must reach the server that a job started.
"""

import marshal
import os
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

_HOLDER = str(Path(__file__).with_name("namespace_holder.py"))
_ANSWER_S = 60


class Namespaces:
    """They end when this is closed and the last command in them has ended. All of it blocks, and raises `OSError`."""

    def __init__(self, scratch: Path, locks: Sequence[int] = ()) -> None:
        """`scratch` is an empty folder. Inside the namespaces it holds the mount points and the masks.

        The holder shares the descriptors in `locks`, which so stay locked while it cleans up after a dead owner.
        """
        if (nsenter := shutil.which("nsenter", path=f"{os.defpath}:{os.environ.get('PATH', '')}")) is None:
            raise OSError("nsenter, which is part of util-linux, was not found")
        self._nsenter, self._asking = os.path.abspath(nsenter), threading.Lock()
        self._replies, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._replies.settimeout(_ANSWER_S)
        with theirs:
            self._holder = subprocess.Popen(
                [sys.executable, "-ISB", _HOLDER, str(os.getpid())],
                stdin=subprocess.PIPE,
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={},
                pass_fds=locks,
                start_new_session=True,
            )
        try:
            self.ask("start", str(scratch))
        except OSError:
            self.close()
            raise

    @property
    def alive(self) -> bool:
        return self._holder.poll() is None

    def ask(self, verb: str, *arguments: Any) -> list[int]:
        """Calls a method of `namespace_holder.Holder`, and returns the descriptors that it sent."""
        assert self._holder.stdin
        with self._asking:
            try:
                self._holder.stdin.write(marshal.dumps((verb, *arguments)))
                self._holder.stdin.flush()
                reply, descriptors, _, _ = socket.recv_fds(self._replies, 4096, 1)
            except (OSError, ValueError):
                self._holder.kill()  # a late reply must not pass for that of the next request
                reply, descriptors = b"", []
        if reply != b".":
            raise OSError(reply[1:].decode() or "the process that holds the sandbox has ended")
        return descriptors

    def new_socket(self, family: socket.AddressFamily) -> socket.socket:
        """A stream socket of the network inside, for the owner to listen on."""
        made = socket.socket(fileno=self.ask("new_socket", int(family))[0])
        made.set_inheritable(False)
        return made

    def reach(self, path: Path) -> Path:
        """A path inside, as the owner reaches it."""
        return Path(f"/proc/{self._holder.pid}/root{path}")

    def enter(self, *, network: bool, cwd: Path | None = None) -> list[str]:
        """What to put before a program's arguments to run it inside. With `network`, it keeps the host's."""
        pid = self._holder.pid
        users = [] if os.path.samefile(f"/proc/{pid}/ns/user", "/proc/self/ns/user") else ["--user"]
        spaces = [*users, "--mount", *([] if network else ["--net"]), *([f"--wd={self.reach(cwd)}"] if cwd else [])]
        return [self._nsenter, f"--target={pid}", *spaces, "--preserve-credentials", "--"]

    def stop_processes(self, grace_s: float) -> list[str]:
        """Ends all that runs inside, and returns the programs' names."""
        from .namespace_holder import stop_processes  # it loads only on Linux

        return stop_processes(self._holder.pid, grace_s) if self.alive else []

    def close(self) -> None:
        assert self._holder.stdin
        self._holder.kill()
        self._holder.wait()
        with suppress(OSError):
            self._holder.stdin.close()
        self._replies.close()
