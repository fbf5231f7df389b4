"""The process that holds a sandbox's namespaces, and mounts in them what its owner asks for.

It runs under `python -IS`, since only the process that made a user namespace may mount there, and only until an exec.
Requests come as marshalled tuples on standard input. Each gets one reply on standard output, which is a socket.
"""

import ctypes
import fcntl
import marshal
import os
import select
import signal
import socket
import stat
import struct
import sys
import time
from collections.abc import Callable

_libc = ctypes.CDLL(None, use_errno=True)
_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_READ_ONLY, _NO_SUID, _NO_DEVICES, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 2, 4, 32, 1 << 12, 1 << 14, 1 << 19
_DETACH, _NO_FOLLOW = 2, 8
_SYS_PIDFD_OPEN, _SET_INTERFACE_FLAGS, _LOOPBACK_UP = 434, 0x8914, 0x49
_KILL_S = 10


def _check(result: int, what: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")


def _mount(source: str, point: str, kind: str, flags: int, options: str = "") -> None:
    words = [os.fsencode(word) or None for word in (source, point, kind, options)]
    _check(_libc.mount(*words[:3], ctypes.c_ulong(flags), words[3]), f"mount {kind}".strip())


def _unmount(point: str) -> None:
    _libc.umount2(os.fsencode(point), _DETACH | _NO_FOLLOW)


def _unshare() -> None:
    """Root needs no user namespace, which would keep it from other owners' files."""
    user, group = os.geteuid(), os.getegid()
    if user or _libc.unshare(_NEW_MOUNTS | _NEW_NETWORK):
        _check(_libc.unshare(_NEW_USERS | _NEW_MOUNTS | _NEW_NETWORK), "unshare")
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _mount("", "/", "", _SLAVE | _RECURSIVE)  # so that no mount made here shows outside
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _LOOPBACK_UP))


class Holder:
    def __init__(self) -> None:
        self._masks = ""
        self._masked: dict[str, int | bytes | None] = {}
        self._covered: set[str] = set()
        self._mounted: dict[str, tuple[int, str]] = {}
        self.has_user = False
        """The user's own programs run here. No guard watches those, so they are stopped if the owner dies."""

    def start(self, scratch: str) -> None:
        """Mount points and the layer of masks are made under `scratch`, in memory."""
        _unshare()
        _mount("tmpfs", scratch, "tmpfs", _NO_SUID | _NO_DEVICES, "mode=700")
        self._masks = f"{scratch}/masks"
        os.mkdir(self._masks)

    def mask(self, wanted: dict[str, int | bytes | None]) -> None:
        """Makes the layer hold, by absolute path, a folder for a mode, a file for bytes, and a whiteout for None."""
        have = self._masked
        for path in sorted(have, reverse=True):
            if not (isinstance(have[path], int) and isinstance(wanted.get(path), int)) and (
                path not in wanted or wanted[path] != have[path]
            ):
                (os.rmdir if isinstance(have.pop(path), int) else os.unlink)(self._masks + path)
        for path, value in sorted(wanted.items()):
            if path in have and have[path] == value:
                continue
            if value is None:
                os.mknod(self._masks + path, stat.S_IFCHR, 0)
            elif isinstance(value, bytes):
                with open(self._masks + path, "wb") as file:
                    file.write(value)
            else:
                os.makedirs(self._masks + path, exist_ok=True)
                os.chmod(self._masks + path, value)
            have[path] = value

    def overlay(self, point: str, folder: str, upper: str) -> None:
        """Shows `folder` under its masks at `point`. Without `upper`, it is read-only."""
        flags, work = _NO_SUID | _NO_DEVICES | (0 if upper else _READ_ONLY), upper and f"{upper}.work"
        os.makedirs(point, exist_ok=True)
        if upper:
            os.makedirs(work, exist_ok=True)
            _clear(work)
        # Descriptors name the folders, so that no character in a path needs escaping.
        opened = [os.open(path, os.O_PATH) for path in (self._masks + folder, folder, upper, work) if path]
        try:
            names = [f"/proc/self/fd/{descriptor}" for descriptor in opened]
            writes = f",upperdir={names[2]},workdir={names[3]},volatile,index=off" if upper else ""
            _mount("overlay", point, "overlay", flags, f"userxattr,lowerdir={names[0]}:{names[1]}{writes}")
        finally:
            for descriptor in opened:
                os.close(descriptor)
        self._mounted[point] = flags, work

    def show(self, points: dict[str, str]) -> None:
        """Puts each of these overlays over the real folder that it is of, for the user's own programs."""
        self.has_user = True
        for folder in sorted(points, key=len):
            _mount(points[folder], folder, "", _BIND)

    def refresh(self) -> None:
        """Makes the kernel look up each name again. It would go on showing a file that was replaced below a mount."""
        for point, (flags, _) in self._mounted.items():
            _mount("", point, "", flags | _REMOUNT)

    def unmount(self, point: str) -> None:
        _unmount(point)
        os.rmdir(point)
        if work := self._mounted.pop(point)[1]:
            _clear(work)

    def cover(self, files: list[str]) -> None:
        """Puts a device that cannot be opened over exactly these files."""
        for path in self._covered.difference(files):
            _unmount(path)
        self._covered = set(files)
        for path in files:
            try:
                if not stat.S_ISCHR(mode := os.lstat(path).st_mode) and not stat.S_ISLNK(mode):
                    _mount(os.devnull, path, "", _BIND)
            except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
                if error.filename is None and isinstance(error, PermissionError):
                    raise  # the file can be reached, and the mount was refused

    def new_socket(self, family: int) -> socket.socket:
        return socket.socket(family)


def _clear(work: str) -> None:
    """Takes away what a volatile mount leaves, which would keep the next one from starting."""
    marks = f"{work}/work/incompat/volatile"
    for path in (f"{marks}/dirty", marks, f"{work}/work/incompat", f"{work}/work"):
        _libc.remove(os.fsencode(path))


def _processes_beside(holder: int) -> dict[int, str]:
    """The name of each other process in the holder's mount namespace."""
    found, space = dict[int, str](), os.readlink(f"/proc/{holder}/ns/mnt")
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        try:
            if pid != holder and os.readlink(f"/proc/{pid}/ns/mnt") == space:
                with open(f"/proc/{pid}/comm", errors="replace") as file:
                    found[pid] = file.read().strip()
        except OSError:  # it has ended, or is someone else's
            continue
    return found


def stop_processes(holder: int, grace_s: float) -> list[str]:
    """Ends all that runs beside the holder, as a closing terminal would, and then by force. Returns their names."""
    left = first = _processes_beside(holder)
    signals, began = [signal.SIGHUP, signal.SIGTERM, signal.SIGCONT], time.monotonic()
    while left and time.monotonic() < began + grace_s + _KILL_S:
        for pid in left:
            for number in signals:
                try:
                    os.kill(pid, number)
                except OSError:
                    break
        time.sleep(0.01)
        left, signals = _processes_beside(holder), [signal.SIGKILL] * (time.monotonic() > began + grace_s)
    return sorted({*first.values()})


def main(owner: int) -> None:
    holder, replies, requests = Holder(), socket.socket(fileno=1), os.fdopen(0, "rb")
    # A fork of the owner may keep standard input open, so the owner itself is watched too.
    pidfd: int = _libc.syscall(_SYS_PIDFD_OPEN, owner, 0)
    watched = [0, pidfd] if pidfd >= 0 else [0]
    while select.select(watched, [], [])[0] == [0] and requests.peek(1):
        verb, *arguments = marshal.load(requests)
        act: Callable[..., socket.socket | None] = getattr(holder, verb)
        try:
            made = act(*arguments)
        except OSError as error:
            replies.send(f"!{error.strerror}".encode(errors="replace"))
            continue
        socket.send_fds(replies, [b"."], [made.fileno()] if made else [])
        if made:
            made.close()
    if holder.has_user:
        stop_processes(os.getpid(), 1)


if __name__ == "__main__":
    main(int(sys.argv[1]))
