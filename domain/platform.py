"""Everything that differs between Linux and other systems, of which only macOS is intended.

Each function has a Linux path and a fallback. `INTERLOCK_FALLBACK=1` takes the fallback on Linux, for tests.
The guard imports this module under `python -IS`, so psutil is imported only inside the fallbacks.
"""

import ctypes
import errno
import fcntl
import os
import select
import signal
import socket
import struct
import sys
from contextlib import suppress
from itertools import repeat

LINUX = sys.platform == "linux" and os.environ.get("INTERLOCK_FALLBACK") != "1"
HAS_PROC = LINUX and os.path.exists("/proc/self/stat")
LISTS_CHILDREN = HAS_PROC and os.path.exists(f"/proc/self/task/{os.getpid()}/children")
PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY
"""Opens a folder only to reach what is in it. With O_PATH, that needs no permission to list it."""

_libc = ctypes.CDLL(None, use_errno=True)
_fstatat = getattr(ctypes.CDLL(None), "fstatat", None) if LINUX else None  # keeping `errno` would slow each call
_SYS_PIDFD_SEND_SIGNAL, _SYS_PIDFD_OPEN = 424, 434
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8
_PR_SET_CHILD_SUBREAPER = 36
_RENAME_NOREPLACE, _RENAME_EXCHANGE = 1, 2
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STAT_BYTES, _STATS_AT_ONCE = 160, 128  # a `struct stat` has 128 or 144 bytes
_COPYFILE_XATTR = 4
_TERM_BIT = 1 << (signal.SIGTERM - 1)

Identity = tuple[int, int]
"""A pid and its start time. Pids are reused, so a pid alone never names a process."""


class ProcessInfo:
    """One process, as it was when it was read."""

    def __init__(self, pid: int, started: int, name: str, state: str, parent: int, group: int, session: int) -> None:
        self.pid = pid
        self.started = started
        self.identity: Identity = (pid, started)
        self.name = name
        self.state = state
        self.parent = parent
        self.group = group
        self.session = session
        self.threads = 1
        self.blocks_term = self.ignores_term = self.catches_term = False

    @property
    def alive(self) -> bool:
        # A process whose first thread has exited shows as a zombie while its other threads run.
        return self.state not in "ZX" or self.threads > 1


def _read_proc(path: str) -> bytes:
    """A file under `/proc`. Empty if it is gone or may not be read, or if there is no `/proc`."""
    if HAS_PROC:
        with suppress(OSError), open(f"/proc/{path}", "rb", buffering=0) as file:
            return file.readall()
    return b""


def read_process(pid: int) -> ProcessInfo | None:
    if not HAS_PROC:
        return _read_process_with_psutil(pid)
    # A process chooses its own name, which may hold spaces and brackets.
    front, _, back = _read_proc(f"{pid}/stat").rpartition(b") ")
    if not front:
        return None
    fields = back.split()
    name = front.partition(b"(")[2].decode(errors="replace")
    info = ProcessInfo(pid, int(fields[19]), name, fields[0].decode(), int(fields[1]), int(fields[2]), int(fields[3]))
    info.threads = int(fields[17])
    info.blocks_term, info.ignores_term, info.catches_term = (bool(int(mask) & _TERM_BIT) for mask in fields[29:32])
    return info


def _read_process_with_psutil(pid: int) -> ProcessInfo | None:
    import psutil

    try:
        process = psutil.Process(pid)
        state = {"zombie": "Z", "stopped": "T"}.get(process.status(), "S")
        # The public `create_time` moves when the clock is corrected. psutil identifies processes by this one.
        started = int(vars(process)["_proc"].create_time(monotonic=True) * 100)
        return ProcessInfo(pid, started, process.name(), state, process.ppid(), os.getpgid(pid), os.getsid(pid))
    except (psutil.Error, OSError):
        return None


def all_processes() -> list[ProcessInfo]:
    if HAS_PROC:
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    else:
        import psutil

        pids = psutil.pids()
    return [info for info in map(read_process, pids) if info]


def child_pids(pid: int) -> list[int]:
    if not LISTS_CHILDREN:
        return [info.pid for info in all_processes() if info.parent == pid]
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for thread in threads for child in _read_proc(f"{pid}/task/{thread}/children").split()]


def process_strings(pid: int, which: str) -> bytes:
    """A process's `cmdline` or `environ`, separated by NULs. The fallback gives only the variables' names."""
    if HAS_PROC:
        return _read_proc(f"{pid}/{which}")
    import psutil

    with suppress(psutil.Error, OSError):
        return os.fsencode("\0".join(getattr(psutil.Process(pid), which)()))
    return b""


def holds_pipe(pid: int, descriptor: int, inode: int) -> bool:
    """Whether a process has this pipe open under this number. Always False without `/proc`."""
    with suppress(OSError):
        return HAS_PROC and os.readlink(f"/proc/{pid}/fd/{descriptor}") == f"pipe:[{inode}]"
    return False


def fork_count() -> int:
    """How many pids the system has handed out since it booted; 0 if it does not say."""
    return int(_read_proc("stat").partition(b"\nprocesses ")[2].partition(b"\n")[0] or 0)


def pid_limit() -> int:
    return int(_read_proc("sys/kernel/pid_max") or 32768)


def boot_id() -> str:
    """`BOOT/NAMESPACE`, naming this boot and this pid namespace. A recorded pid means nothing in another."""
    if sys.platform == "darwin":
        uuid = ctypes.create_string_buffer(64)
        _libc.sysctlbyname(b"kern.bootsessionuuid", uuid, ctypes.byref(ctypes.c_size_t(len(uuid))), None, None)
        return f"{uuid.value.decode()}/0"
    namespace = 0
    with suppress(OSError):
        namespace = os.stat("/proc/self/ns/pid").st_ino if HAS_PROC else 0
    return f"{_read_proc('sys/kernel/random/boot_id').decode().strip()}/{namespace}"


def boot_time() -> float:
    import psutil

    return psutil.boot_time()


def become_subreaper() -> bool:
    """Have orphaned descendants become this process's children. False if the system cannot."""
    return LINUX and _libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0


def _syscall(*arguments: int) -> int:
    # Called directly because a Python built for old systems, such as conda's, lacks `os.pidfd_open`.
    return _libc.syscall(*map(ctypes.c_long, arguments))


def open_pidfd(pid: int) -> int | None:
    """A descriptor for one process, even if its pid is reused. None if it is gone, or there are no pidfds."""
    pidfd = _syscall(_SYS_PIDFD_OPEN, pid, 0) if LINUX else -1
    return None if pidfd < 0 else pidfd


def signal_pidfd(pidfd: int, number: int) -> None:
    if _syscall(_SYS_PIDFD_SEND_SIGNAL, pidfd, number, 0, 0) < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))


def pidfd_wait_status(pidfd: int) -> int | None:
    """How a process ended that someone else has reaped. Known since Linux 6.15."""
    with suppress(OSError):
        info = fcntl.ioctl(pidfd, _PIDFD_GET_INFO, struct.pack("Q56x", _PIDFD_INFO_EXIT))
        known, status = struct.unpack("Q52xi", info)
        return status if known & _PIDFD_INFO_EXIT else None
    return None


def wait_readable(descriptors: list[int | None], timeout_s: float | None) -> set[int]:
    wanted = [descriptor for descriptor in descriptors if descriptor is not None]
    if not LINUX:  # on macOS, `poll` does not work on a terminal
        return set(select.select(wanted, [], [], timeout_s)[0])
    poll = select.poll()
    for descriptor in wanted:
        poll.register(descriptor, select.POLLIN)
    return {descriptor for descriptor, _ in poll.poll(None if timeout_s is None else timeout_s * 1000)}


def send_descriptors(channel: socket.socket, descriptors: list[int]) -> None:
    """Pass open files to another process. The caller may close them once this returns."""
    socket.send_fds(channel, [b"g"], descriptors)
    # macOS can discard a descriptor that is closed while in transit, so wait until it has arrived.
    if not LINUX and not channel.recv(1):
        raise ConnectionResetError(errno.ECONNRESET, os.strerror(errno.ECONNRESET))


def receive_descriptors(channel: socket.socket, limit: int) -> list[int] | None:
    """What `send_descriptors` sent, or None once the channel is closed."""
    message, descriptors, _, _ = socket.recv_fds(channel, 1, limit)
    if message and not LINUX:
        with suppress(OSError):  # the sender has died since
            channel.send(message)
    return descriptors if message else None


def memory_file() -> int:
    """An open, empty file with no name."""
    if LINUX and hasattr(os, "memfd_create"):
        return os.memfd_create("command")
    import tempfile

    descriptor, path = tempfile.mkstemp()
    os.unlink(path)
    return descriptor


def open_unlinked(folder: int) -> tuple[int, str] | None:
    """A new file in `folder` with no name yet, and the path from which to link it. None if that is unsupported."""
    if LINUX and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            fd = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600, dir_fd=folder)
            return fd, f"/proc/self/fd/{fd}"
    return None


def copy_extended_attributes(source: int, target: int) -> None:
    """Copy those that may be copied. On Linux they include ACLs."""
    if sys.platform == "darwin":  # Python has no `os.listxattr` there
        _libc.fcopyfile(source, target, None, _COPYFILE_XATTR)
    elif sys.platform == "linux":
        for name in os.listxattr(source):
            with suppress(OSError):
                os.setxattr(target, name, os.getxattr(source, name))


def extended_attribute(path: "os.PathLike[str]", name: str) -> bytes | None:
    if sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(path, name, follow_symlinks=False)
    return None


def set_extended_attribute(path: "os.PathLike[str]", name: str, value: bytes) -> None:
    if sys.platform != "linux":
        raise OSError(errno.EOPNOTSUPP, os.strerror(errno.EOPNOTSUPP))
    os.setxattr(path, name, value)


def reserve_space(fd: int, size: int) -> None:
    """Allocate the file's first `size` bytes, where the file system can, so that a full disk fails early."""
    try:
        if LINUX and size:
            os.posix_fallocate(fd, 0, size)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
            raise


def sync_file_system(folder: "os.PathLike[str]") -> None:
    """Make durable all that was written to the file system that holds the folder."""
    if not LINUX:
        return os.sync()
    fd = os.open(folder, os.O_RDONLY)
    try:
        if _libc.syncfs(fd):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(fd)


def rename_safely(folder: int, source: str, target: str, *, exchange: bool) -> bool:
    """Swaps two names in a folder, or renames only if `target` is free. False if it did not, or the system cannot."""
    rename = getattr(_libc, "renameat2", None)
    flag = _RENAME_EXCHANGE if exchange else _RENAME_NOREPLACE
    return bool(rename) and rename(folder, os.fsencode(source), folder, os.fsencode(target), flag) == 0


def birth_time(path: bytes, status: os.stat_result) -> float | None:
    """When a file was created, if that is known. A rename keeps this time, and a copy does not."""
    statx, record = getattr(_libc, "statx", None), ctypes.create_string_buffer(256)
    if not statx or statx(_AT_FDCWD, path, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, record):
        return getattr(status, "st_birthtime", None)
    seconds, nanoseconds = struct.unpack_from("qI", record, 80)
    return seconds + nanoseconds / 1e9 if struct.unpack_from("I", record)[0] & _STATX_BTIME and seconds else None


class StatHasher:
    """Hashes the raw stats of a folder's entries, without the cost of `os.lstat`'s objects. For one thread."""

    def __init__(self) -> None:
        self._records = ctypes.create_string_buffer(_STAT_BYTES * (_STATS_AT_ONCE + 1))
        self._places = [ctypes.byref(self._records, _STAT_BYTES * number) for number in range(_STATS_AT_ONCE)]
        self._view = memoryview(self._records)

    def hash(self, folder: int, names: list[bytes]) -> int | None:
        """None if an entry is gone, or this system has no such call."""
        if _fstatat is None:
            return None
        found = 0
        for start in range(0, len(names), _STATS_AT_ONCE):
            some = names[start : start + _STATS_AT_ONCE]
            if any(map(_fstatat, repeat(folder), some, self._places, repeat(_AT_SYMLINK_NOFOLLOW))):
                return None
            found = hash((found, self._view[: _STAT_BYTES * len(some)].tobytes()))
        return found


def file_system_type(device: int) -> str | None:
    number = f"{os.major(device)}:{os.minor(device)}".encode()
    for line in _read_proc("self/mountinfo").split(b"\n")[:-1]:
        if line.split()[2] == number:
            return line.partition(b" - ")[2].split()[0].decode(errors="replace")
    return None


def mount_inside(folder: "os.PathLike[str]") -> str | None:
    """A mount point below the folder, if there is one."""
    prefix = os.fsencode(folder).rstrip(b"/") + b"/"
    for line in _read_proc("self/mountinfo").split(b"\n")[:-1]:
        first, *escaped = line.split(b" ")[4].split(b"\\")
        point = first + b"".join(bytes([int(part[:3], 8)]) + part[3:] for part in escaped)
        if point.startswith(prefix) and point != prefix:
            return os.fsdecode(point)
    return None


def bound_sockets() -> set[str]:
    """The real paths of the Unix sockets that programs of this network have bound."""
    names = {os.fsdecode(b"".join(line.split(None, 7)[7:])) for line in _read_proc("net/unix").split(b"\n")}
    return {os.path.realpath(name) for name in names if name.startswith("/") and os.path.exists(name)}


def umask() -> int:
    if found := _read_proc("self/status").partition(b"\nUmask:")[2].split():
        return int(found[0], 8)
    # `os.umask` reads only by setting, which briefly affects other threads.
    mask = os.umask(0o077)
    os.umask(mask)
    return mask
