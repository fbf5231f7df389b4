import asyncio
import os
import signal
import sys

import psutil
import pytest

from interlock.domain import platform
from interlock.domain.errors import CallError
from interlock.shell.outcome import Exit


async def test_a_command_gives_its_status_and_both_streams_in_order(anywhere):
    assert await anywhere.run("echo a; echo b >&2; pwd; exit 143") == (
        Exit(143, None, False),
        f"a\nb\n{anywhere.workspace}\n",
    )
    assert "".join(anywhere.shown) == anywhere.text


@pytest.mark.parametrize(("command", "number"), [("kill 0", 15), ("kill -9 0", 9)])
async def test_kill_zero_ends_only_the_command(bench, command, number):
    assert (await bench.run(f"{command}; sleep 30"))[0] == Exit(None, number, False)
    assert (await bench.run("echo next"))[1] == "next\n"


@pytest.mark.parametrize("terminal", [False, True])
async def test_a_shell_that_survives_its_own_kill_zero_is_not_reported_as_exited(anywhere, terminal):
    exit, text = await anywhere.run("trap '' TERM; kill 0; sleep 0.15; echo after", terminal=terminal)
    assert (text, exit.left_children) == ("after\n", False)


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "STOP"])
async def test_a_guard_outlasts_signals_from_its_command(bench, name):
    assert await bench.run(f"kill -{name} $PPID; echo after") == (Exit(0, None, False), "after\n")


async def test_a_guard_that_is_used_again_keeps_nothing_of_its_earlier_commands(bench):
    # The guard closes its copies of the command's streams before it reads any output, so `wc` must not look sooner.
    look = (
        "head -c 200000 /dev/zero | tr '\\0' ' '; echo $PPID $(ls /proc/$PPID/fd | wc -l) $(ls /proc/self/fd | wc -l)"
    )
    seen = []
    for _ in range(12):
        seen.append(tuple((await bench.run(look))[1].split()[-3:]))
    assert len({guard for guard, *_ in seen}) < len(seen) or not platform.LINUX
    assert len(set(seen)) == len({guard for guard, *_ in seen})


async def test_a_command_has_default_signals_no_input_and_no_terminal(anywhere):
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        _, text = await anywhere.run("cat; (: </dev/tty) 2>/dev/null || echo no tty; grep 'Sig[BI]' /proc/self/status")
    finally:
        signal.signal(signal.SIGINT, before)
    *words, ignored = text.split()
    assert words == ["no", "tty", "SigBlk:", "0" * 16, "SigIgn:"]
    # Signals 32 and 33 are the C library's own. It lets no program set them, and ignores them in what `make` starts.
    assert [number for number in signal.valid_signals() if int(ignored, 16) >> (number - 1) & 1] == []


async def test_secrets_reach_neither_the_command_nor_its_guard(bench):
    variables = {"COPY": f"Bearer {bench.secret}", "PGPASSWORD": "pw", "INTERLOCK_DATABASE_URL": "x", "KEPT": "ollama"}
    bench.shell = bench.new_shell(secrets=["pw", "ollama", bench.secret], **variables)
    await bench.run("env > own; tr '\\0' '\\n' < /proc/$PPID/environ > guards")
    for name in ("own", "guards"):
        names = {line.partition("=")[0] for line in (bench.workspace / name).read_text().splitlines()}
        assert names & {*variables, "OPENAI_API_KEY"} == {"KEPT"}


async def test_a_command_longer_than_an_argument_runs(anywhere):
    body = "é $x \\n 'quoted'\n" * 50_000
    assert (await anywhere.run(f"cat > big <<'END'\n{body}END\nexit 4"))[0].status == 4
    assert (anywhere.workspace / "big").read_text() == body


@pytest.mark.parametrize(
    ("command", "folder", "reason"), [("a\0b", ".", "NUL"), ("\ud800", ".", "encoded"), (":", "gone", "gone")]
)
async def test_a_command_that_cannot_start_says_why(anywhere, command, folder, reason):
    with pytest.raises(CallError, match=reason):
        await anywhere.start(command, cwd=anywhere.workspace / folder)
    assert (await anywhere.shell.recover(anywhere.call)).confirmed_at


async def test_a_running_call_cannot_be_started_again_or_lose_its_record(bench):
    process = await bench.ready("echo ready; sleep 30")
    with pytest.raises(CallError, match="still be running"):
        await bench.shell.start(bench.call, "touch twice", cwd=bench.workspace, on_output=len)
    bench.shell.forget(bench.call)
    assert [path.suffix for path in bench.state.iterdir()] == [".record"]
    process.stop()
    await process.ended
    bench.shell.forget(bench.call)
    assert list(bench.state.iterdir()) == list(bench.workspace.iterdir()) == []


@pytest.mark.parametrize("terminal", [False, True])
async def test_children_that_outlive_the_shell_go_on_until_they_end(anywhere, terminal):
    os.mkfifo(anywhere.workspace / "gate")
    process = await anywhere.start("(cat gate; echo late) & echo early", terminal=terminal)
    assert await process.exited == Exit(0, None, True)
    assert (anywhere.text, process.ended.done()) == ("early\n", False)
    (anywhere.workspace / "gate").write_text("")
    assert (await process.ended).confirmed_at
    assert "".join(anywhere.shown) == "early\nlate\n"


async def test_a_process_substitution_is_not_a_left_child(anywhere):
    assert await anywhere.run("echo through > >(cat)") == (Exit(0, None, False), "through\n")


async def test_a_job_reads_from_its_terminal(anywhere):
    process = await anywhere.ready("stty -echo; echo ready; read -r a </dev/tty; echo got $a", terminal=True)
    with pytest.raises(CallError, match="Nothing was sent"):
        await process.write("x" * 5000 + "\n")
    await process.write("yes\n")
    await process.ended
    assert anywhere.text == "ready\ngot yes\n"
    with pytest.raises(CallError, match="has ended"):
        await process.write("more\n")


async def test_ctrl_c_interrupts_a_job(anywhere):
    process = await anywhere.ready("echo ready; read", terminal=True)
    await process.write("\x03")
    assert (await process.exited).signal == signal.SIGINT


async def test_input_that_nobody_reads_is_an_error(bench):
    with pytest.raises(CallError, match="no terminal"):
        await (await bench.start("sleep 30")).write("x")
    process = await bench.ready("stty raw -echo; echo ready; sleep 30", terminal=True)
    with pytest.raises(CallError, match="not reading"):
        await process.write("line\n" * 100_000)


async def test_a_server_talks_over_its_streams_and_ends_with_the_shell(bench):
    program = "import os, sys\nprint(os.environ.get('ONLY'), 'HOME' in os.environ, file=sys.stderr, flush=True)\n"
    program += "for line in sys.stdin: print(line.upper(), end='', flush=True)"
    server = await bench.shell.serve("a/b", [sys.executable, "-c", program], cwd=bench.workspace, env={"ONLY": "1"})
    server.stdin.write(b"x" * 200_000 + b"\n")
    await server.stdin.drain()
    assert await server.stdout.readline() == b"X" * 200_000 + b"\n"
    assert bench.shell.output("a/b").text == "1 False\n"
    await bench.shell.aclose()
    assert server.ended.result().confirmed_at
    assert (bench.running(), list(bench.state.iterdir()), await server.stdout.read()) == ([], [], b"")


async def test_a_server_sees_the_end_of_its_input(bench):
    server = await bench.shell.serve("cat", ["cat"], cwd=bench.workspace, env={})
    server.stdin.close()
    await server.stdin.wait_closed()
    assert (await server.exited, await server.stdout.read()) == (Exit(0, None, False), b"")


@pytest.mark.parametrize("argv", [[], ["no-such-server"], ["./missing"], ["/etc/passwd"], ["cat", "a\0"]])
async def test_a_server_that_cannot_start_says_so(bench, argv):
    with pytest.raises(CallError, match="not started"):
        await bench.shell.serve("broken", argv, cwd=bench.workspace, env={})


async def test_closing_leaves_no_process_and_no_descriptor(bench):
    me = psutil.Process()
    before = me.num_fds(), me.children()
    await asyncio.gather(*(bench.start("sleep 30", terminal=bool(n % 2)) for n in range(10)))
    await bench.shell.aclose()
    assert ((me.num_fds(), me.children()), bench.running()) == (before, [])


@pytest.mark.parametrize("warm", [False, True])
async def test_a_cancelled_start_leaves_nothing_running(bench, warm):
    if warm:
        await bench.run(":")
    starting = asyncio.create_task(bench.start("sleep 30"))
    await asyncio.sleep(0)
    starting.cancel()
    await asyncio.wait([starting])
    assert (await bench.shell.recover(bench.call)).confirmed_at
    assert bench.running() == []
