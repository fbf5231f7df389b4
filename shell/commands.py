"""`Shell`: run commands and stdio servers under guards, and confirm after a crash that they have ended."""

import asyncio
import fcntl
import marshal
import os
import shutil
import socket
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import quote

from ..domain.errors import CallError
from . import hidden_failures, marks, output, record, spool
from .environment import UNATTENDED, secrets_to_mask, without_secrets
from .keeper_client import KeeperClient
from .launch import SCRIPT_DESCRIPTOR, LaunchSpec
from .outcome import Ended
from .output import Follower, Output
from .process import Process
from .recovery import is_held, recover
from .sandbox import Launcher
from .terminal import Terminal, open_pair

_ARGUMENT_BYTES = 100_000  # the kernel refuses an argument over 128 KB
_READ_SCRIPT = (
    f"IFS= read -r -d '' -u {SCRIPT_DESCRIPTOR} BASH_EXECUTION_STRING; exec {SCRIPT_DESCRIPTOR}<&-; "
    'eval "$BASH_EXECUTION_STRING"'
)
_START_S = 30.0
_SERVER_LINE_BYTES = 64 << 20


class Shell:
    """One owner's commands. Each call keeps its record and its output in `folder`, under its id."""

    def __init__(
        self, folder: Path, *, grace_s: float, environment: Mapping[str, str], secrets: Collection[str] = ()
    ) -> None:
        self._folder = folder.absolute()
        self._grace_s = grace_s
        self._secrets = [os.fsencode(secret) for secret in secrets_to_mask(environment, secrets)]
        self._environment = without_secrets(environment, secrets)
        self._keeper = KeeperClient(self._environment, grace_s)
        self._running: dict[Path, Process] = {}
        self._servers: dict[str, str] = {}
        self._server_files = ExitStack()

    def warm(self) -> None:
        """Start the keeper now, so that the first command does not wait for an interpreter."""
        with suppress(OSError):  # `start` tries again, and reports
            self._keeper.connect()

    async def start(
        self,
        call: str,
        command: str,
        *,
        cwd: Path,
        on_output: Callable[[str], None],
        terminal: bool = False,
        sandbox: Launcher | None = None,
        traced: bool = False,
    ) -> Process:
        """Run `command` in bash. A `CallError` means that none of it ran. `traced` gives `Exit.hidden`."""
        script, mark, cwd = _encode(command), os.urandom(8).hex(), cwd.absolute()
        long = len(script) > _ARGUMENT_BYTES
        argv = [self._bash(), "-c", _READ_SCRIPT if long else command, "bash"]
        given = self._environment
        if sandbox:
            argv = sandbox.argv(argv, terminal=terminal)
            given = without_secrets(sandbox.environment, [os.fsdecode(secret) for secret in self._secrets])
        env = {**given, **UNATTENDED, "PWD": str(cwd), marks.variable(mark): "1"}
        traced = traced and not {*"|;\n"}.isdisjoint(command)  # any other command's status says all
        spec = self._spec(
            argv, env | ({"BASH_ENV": f"/dev/fd/{hidden_failures.DESCRIPTOR}"} if traced else {}), cwd, mark
        )
        spec.traced = traced
        spec.script = script if long else b""
        spec.terminal = terminal
        spec.sandboxed = sandbox is not None
        return await self._launch(call, spec, on_output, [])

    async def serve(self, name: str, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str]) -> Process:
        """Run a stdio server. `output(name)` is its standard error, until this shell is closed."""
        if not argv:
            raise CallError(f"The server {name} was not started: it has no command.")
        _encode(argv[0])
        search_path = env.get("PATH") or self._environment.get("PATH", os.defpath)
        program = str(cwd / argv[0]) if os.sep in argv[0] else shutil.which(argv[0], path=search_path)
        if program is None:
            raise CallError(f"The server {name} was not started: {argv[0]} was not found on PATH.")
        mark = os.urandom(8).hex()
        spec = self._spec([str(Path(program).absolute()), *argv[1:]], env, cwd.absolute(), mark)
        # Several owners may run a server of one name, so the name cannot be its id.
        call = self._servers[name] = f"server-{mark}"
        self._server_files.callback(self.forget, call)
        with ExitStack() as theirs:
            stdin, stdout, streams = await self._server_pipes(theirs)
            process = await self._launch(call, spec, None, streams)
        process.stdin, process.stdout = stdin, stdout
        return process

    async def recover(self, call: str, *, hurry: bool = False) -> Ended:
        """Confirm that nothing of `call` still runs, stopping what does. The wait is bounded."""
        path = self._path(call, "record")
        if (process := self._running.get(path)) and not process.settled.done():
            process.stop(hurry)
            return await asyncio.shield(process.settled)
        return await recover(path, self._grace_s, self._secrets, lambda: hurry)

    async def stop_for_frozen_owner(self, call: str) -> Ended:
        """Stop a call whose owner is alive but not responding. The wait is bounded."""
        return await recover(self._path(call, "record"), self._grace_s, self._secrets, lambda: False, guard_knows=False)

    def output(self, call: str, *, start: int = 0, limit: int = 30_000) -> Output:
        """What `call` printed from byte `start` on: at most `limit` bytes of it, and a note on the rest."""
        return output.read(self._path(call, "output"), start, limit)

    def forget(self, call: str) -> None:
        """Delete a call's files. The record stays until the call is seen gone."""
        with suppress(OSError):  # `gc` deletes what is left
            for kind in ("output",) if self._may_run(call) else ("output", "record"):
                self._path(call, kind).unlink(missing_ok=True)

    async def aclose(self) -> None:
        running = list(self._running.values())
        for process in running:
            process.stop()
        if running:
            await asyncio.wait([process.settled for process in running])
        self._server_files.close()
        await asyncio.sleep(0)  # transports close on the loop's next turn
        await self._keeper.aclose()

    def _bash(self) -> str:
        bash = shutil.which("bash", path=self._environment.get("PATH", os.defpath)) or shutil.which("bash", path="/bin")
        if bash is None:
            raise CallError("The command was not started: bash was not found. Install it, or put it on PATH.")
        return os.path.abspath(bash)

    def _path(self, call: str, kind: str) -> Path:
        return self._folder / f"{quote(self._servers.get(call, call), safe='')}.{kind}"

    def _may_run(self, call: str) -> bool:
        """Whether the call was handed to a guard and has not been confirmed gone."""
        try:
            with self._path(call, "record").open("rb", buffering=0) as file:
                held, state = is_held(file.fileno()), record.load(file.fileno())
                return state.confirmed_at is None and (held or state.guard is not None)
        except FileNotFoundError:
            return False

    def _spec(self, argv: Sequence[str], env: Mapping[str, str], cwd: Path, mark: str) -> LaunchSpec:
        variables = {_encode(name): _encode(value) for name, value in env.items()}
        words, folder, grace_s = [_encode(word) for word in argv], _encode(str(cwd)), float(self._grace_s)
        return LaunchSpec(argv=words, env=variables, cwd=folder, mark=mark, grace_s=grace_s, secrets=self._secrets)

    async def _launch(
        self, call: str, spec: LaunchSpec, on_output: Callable[[str], None] | None, streams: list[int]
    ) -> Process:
        path = self._path(call, "record")
        try:
            channel, terminal = self._hand_over(call, streams, with_terminal=spec.terminal)
        except OSError as error:
            raise CallError(f"The command was not started: {error}.") from error
        follower = Follower(self._path(call, "output"))
        process = Process(channel, path, follower, on_output, grace_s=self._grace_s, secrets=self._secrets)
        process.terminal = terminal
        self._running[path] = process
        process.settled.add_done_callback(lambda _: self._running.get(path) is process and self._running.pop(path))
        try:
            await _send(spec, channel)
            if not (await asyncio.wait([process.start_error], timeout=_START_S))[0]:
                self._keeper.disconnect()
                process.abandon()
            start_error = await asyncio.shield(process.start_error)
        except asyncio.CancelledError:
            process.abandon()
            raise
        if start_error is not None:
            await asyncio.shield(process.settled)
            raise CallError(f"The command was not started: {start_error}.")
        return process

    def _hand_over(
        self, call: str, streams: list[int], *, with_terminal: bool
    ) -> tuple[socket.socket, Terminal | None]:
        """Make the call's files and pass them to a new guard. The record's lock passes with its open file."""
        if self._may_run(call):
            raise CallError(f"The command was not started: the call {call} may still be running.")
        with ExitStack() as handed, ExitStack() as kept:
            record_file = self._create(call, "record", record.BLANK, handed)
            fcntl.flock(record_file, fcntl.LOCK_EX)
            spool_file = self._create(call, "output", spool.BLANK, handed)
            ours, theirs = socket.socketpair()
            kept.enter_context(ours).setblocking(False)
            handed.enter_context(theirs)
            terminal = None
            if with_terminal:
                streams = list(open_pair())
                handed.callback(os.close, streams[1])
                terminal = Terminal(streams[0])
                kept.callback(terminal.close)
            self._keeper.send([theirs.fileno(), record_file, spool_file, *streams])
            kept.pop_all()
        return ours, terminal

    def _create(self, call: str, kind: str, blank: bytes, stack: ExitStack) -> int:
        path, flags = self._path(call, kind), os.O_RDWR | os.O_CREAT | os.O_EXCL
        try:
            descriptor = os.open(path, flags, 0o600)
        except (FileNotFoundError, FileExistsError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            descriptor = os.open(path, flags, 0o600)
        stack.callback(os.close, descriptor)
        while blank:
            blank = blank[os.write(descriptor, blank) :]
        return descriptor

    async def _server_pipes(self, theirs: ExitStack) -> tuple[asyncio.StreamWriter, asyncio.StreamReader, list[int]]:
        loop = asyncio.get_running_loop()
        their_input, to_server = os.pipe()
        theirs.callback(os.close, their_input)
        flow = asyncio.StreamReaderProtocol(asyncio.StreamReader())
        writing, _ = await loop.connect_write_pipe(lambda: flow, os.fdopen(to_server, "wb", 0))
        writer = asyncio.StreamWriter(writing, flow, None, loop)
        self._server_files.callback(lambda: writer.is_closing() or writer.transport.abort())
        from_server, their_output = os.pipe()
        theirs.callback(os.close, their_output)
        reader = asyncio.StreamReader(_SERVER_LINE_BYTES)
        protocol = asyncio.StreamReaderProtocol(reader)
        reading, _ = await loop.connect_read_pipe(lambda: protocol, os.fdopen(from_server, "rb", 0))
        self._server_files.callback(reading.close)
        return writer, reader, [their_input, their_output]


async def _send(spec: LaunchSpec, channel: socket.socket) -> None:
    body = marshal.dumps(vars(spec))
    # On a copy, because the process closes its channel the moment that the guard is lost.
    with suppress(OSError), channel.dup() as copy:
        async with asyncio.timeout(_START_S):
            await asyncio.get_running_loop().sock_sendall(copy, len(body).to_bytes(8) + body)


def _encode(text: str) -> bytes:
    if "\0" in text:
        raise CallError("The command was not started: it contains a NUL character. Write it as an escape instead.")
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:
        raise CallError("The command was not started: it contains text that cannot be encoded.") from None
