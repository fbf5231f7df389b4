"""Starts Python programs by forking a server that has imported Interlock, which saves seconds of imports each time.

`Popen` and `run` work like those of `subprocess`. The program is a real child of the test's process, with its own
streams, environment, folder, signals and exit code. Use `subprocess` for a test of what is imported and when, or one
that reads the child's `cmdline` or `environ` in /proc, which show the server's.
"""

import atexit
import ctypes
import fcntl
import gc
import json
import os
import pkgutil
import runpy
import socket
import subprocess
import sys
import termios
import threading
import time
from contextlib import suppress
from functools import cache
from importlib import import_module

_PR_SET_CHILD_SUBREAPER = 36
_SERVER_ENV = {"LANG": "C.UTF-8"} | {name: os.environ[name] for name in ["INTERLOCK_FALLBACK"] if name in os.environ}
_LOADED_LATE = (
    *("anyio._backends._asyncio", "anyio.streams.tls", "httpcore2._backends.auto", "httpcore2._backends.anyio"),
    *("langchain_core.tracers.context", "langchain_core.tracers.stdout", "tomllib", "truststore"),
    *("typer._adapters", "typer._click.decorators", "uvicorn.lifespan.on", "uvicorn.protocols.http.auto"),
)
"""Libraries import these on first use."""
_OPTIONS = {"env", "cwd", "start_new_session", "stdin", "stdout", "stderr", "text"}
_ONE_AT_A_TIME = threading.Lock()


class Popen(subprocess.Popen):
    """Runs `[sys.executable, ...]`, with `-m`, `-c` or a script.

    It starts a new interpreter with `cold`, and if `env` differs from the server's in a variable that is read at the
    start. With `controlling_tty`, standard input is the terminal of the child's new session.
    """

    def __init__(self, args, *, cold=False, controlling_tty=False, **options):
        args, env = list(map(os.fspath, args)), options.get("env") or os.environ
        self._cold = cold or _read_at_start(env) != _SERVER_ENV
        self._order = {
            "args": args[1:],
            "env": {name: os.fspath(value) for name, value in env.items()},
            "cwd": os.path.abspath(options.get("cwd") or "."),
            "session": controlling_tty or options.get("start_new_session", False),
            "tty": controlling_tty,
        }
        if self._cold:
            args = ["setsid", "--ctty", *args] if controlling_tty else args
        elif unknown := {name for name, value in options.items() if value} - _OPTIONS:
            raise TypeError(f"{sorted(unknown)} need cold=True")
        super().__init__(args, **options)

    def _execute_child(self, *arguments):
        if self._cold:
            return super()._execute_child(*arguments)
        pipes = stdin, _, _, stdout, _, stderr = arguments[10:16]
        streams = [number if given == -1 else given for number, given in enumerate((stdin, stdout, stderr))]
        self.pid = _fork(self._order, streams)
        self._child_created = True
        return self._close_pipe_fds(*pipes)


def _read_at_start(env):
    return {name: env[name] for name in env if name == "LANG" or name.startswith(("LC_", "PYTHON", "INTERLOCK_FALL"))}


def run(args, *, input=None, **options):
    """As `subprocess.run` with `capture_output`."""
    with Popen(args, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as child:
        try:
            out, err = child.communicate(input, timeout=120)
        finally:
            child.kill()
    return subprocess.CompletedProcess(args, child.returncode, out, err)


@cache
def _server():
    """The server's socket. The server ends when that is closed."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    # Its streams are pipes, because Python remembers whether a stream can seek.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with theirs:
        command = [sys.executable, "-P", __file__, str(theirs.fileno())]
        server = subprocess.Popen(command, env=_SERVER_ENV, pass_fds=[theirs.fileno()], process_group=0, **pipes)
    assert ours.recv(16), server.communicate()[0].decode()
    atexit.register(lambda: (ours.close(), server.communicate()))
    return ours


def _fork(order, streams):
    """The server forks twice, and the middle process exits. This process is a subreaper just then, so it adopts."""
    with _ONE_AT_A_TIME:
        channel, prctl = _server(), ctypes.CDLL(None).prctl
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        try:
            socket.send_fds(channel, [json.dumps(order).encode()], streams)
            return int(channel.recv(16))
        finally:
            prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def preload(*folders):
    """Imports these folders of Interlock and all that a run needs. It starts no thread, so a fork is safe after it."""
    import interlock
    from interlock.domain.states import Api
    from interlock.graph import driver
    from interlock.owner import slow_imports
    from interlock.tools.toolbox import Toolbox

    slow_imports.preload(driver, Api.CHAT)
    for folder in folders:
        for module in pkgutil.walk_packages(
            [os.path.join(interlock.__path__[0], *folder.split("."))], f"interlock.{folder}."
        ):
            if "postgres" not in module.name:
                import_module(module.name)
    for name in _LOADED_LATE:
        with suppress(ImportError):
            import_module(name)
    Toolbox({}, read_only=False, depth=0).specs()
    gc.freeze()  # or each child's collector would copy every page


def _serve(channel):
    """Returns only in a child, with its order."""
    channel.send(b"ready")
    while True:
        message, streams, _, _ = socket.recv_fds(channel, 1 << 20, 3)
        if not message:
            os._exit(0)
        started, starting = os.pipe()
        if (middle := os.fork()) == 0:
            if os.fork():
                os._exit(0)
            _set_up(order := json.loads(message), streams)
            os.write(starting, b"%d" % os.getpid())
            for descriptor in (channel.detach(), started, starting, *streams):
                os.close(descriptor)
            return order
        for descriptor in (starting, *streams):
            os.close(descriptor)
        os.waitpid(middle, 0)
        channel.send(os.read(started, 16) or b"it did not start")
        os.close(started)


def _set_up(order, streams):
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
    sys.stdout.reconfigure(line_buffering=os.isatty(1))
    if order["session"]:
        os.setsid()
    else:
        os.setpgid(0, 0)
    if order["tty"]:
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    os.chdir(order["cwd"])
    os.environ.clear()
    os.environ.update(order["env"])
    time.tzset()


def _run_as_main(args):
    """Does with the arguments what the interpreter would."""
    if args[0] == "-P":
        args = args[1:]
    else:
        sys.path.insert(0, {"-m": os.getcwd(), "-c": ""}.get(args[0], os.path.dirname(args[0])))
    if args[0] == "-m":
        sys.argv = args[1:]
        runpy.run_module(args[1], run_name="__main__", alter_sys=True)
    elif args[0] == "-c":
        sys.argv = ["-c", *args[2:]]
        sys.modules["__main__"] = main = type(sys)("__main__")
        exec(compile(args[1], "<string>", "exec"), vars(main))
    else:
        sys.argv = args
        runpy.run_path(args[0], run_name="__main__")


def _exit(code):
    """Ends as the interpreter would, but without freeing each module, which takes longer than most commands."""
    threading._shutdown()
    atexit._run_exitfuncs()
    with suppress(OSError, ValueError, TypeError):  # a stream that fails, or a message for a code, is left to it
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code or 0)
    sys.exit(code)


if __name__ == "__main__":
    preload("harness", "ledger", "ui")
    try:
        _run_as_main(_serve(socket.socket(fileno=int(sys.argv[1])))["args"])
    except SystemExit as leaving:
        _exit(leaving.code)
    _exit(0)
