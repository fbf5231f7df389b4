"""Stop as it works on macOS: with no subreaper, no pidfds and no reading of /proc other than by psutil."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil

from interlock.domain import platform

DETACHED = "(setsid /bin/bash -c 'echo ready; sleep 30' &); sleep 30"


def result_of(owner):
    return json.loads(owner.communicate("\n")[0].splitlines()[-1])


async def test_a_stop_ends_the_tree_and_says_that_its_proof_is_weaker(bench, drill):
    # This path cannot find a process that has left its session, its parent and its environment.
    owner = bench.owner(drill.replace("env -i ", ""), "fallback")
    await bench.printed("ready")
    ended = result_of(owner)
    assert bench.running() == []
    assert ended["confirmed_at"]
    assert "no subreaper" in ended["caveat"]


async def test_a_chain_that_forks_faster_than_a_search_is_stopped(bench):
    os.mkfifo(pipe := bench.workspace / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
        owner = bench.owner(
            "exec 3>pipe; hop() { [ $SECONDS -lt 20 ] && hop & }; hop; echo ready; sleep 30", "fallback"
        )
        await bench.printed("ready")
        assert reader.read(1) is None
        assert result_of(owner)["confirmed_at"]
        assert reader.read(1) == b"", "something still holds the pipe"


async def test_a_job_on_a_terminal_is_read_and_stopped(bench):
    owner = bench.owner("test -t 0 && echo ready; sleep 30", "fallback", "terminal")
    await bench.printed("ready")
    assert result_of(owner)["confirmed_at"]
    assert bench.running() == []


async def test_a_killed_owner_takes_its_commands_along(bench):
    owner = bench.owner(DETACHED, "fallback")
    await bench.printed("ready")
    bench.kill(owner)
    await bench.until(lambda: not bench.running())


async def test_a_successor_stops_what_a_killed_guard_left(bench):
    owner = bench.owner(DETACHED, "fallback")
    await bench.printed("ready")
    [keeper] = psutil.Process(owner.pid).children()
    victims = [psutil.Process(owner.pid), keeper, *keeper.children()]
    for act in (psutil.Process.suspend, psutil.Process.kill):
        for victim in victims:
            act(victim)
    assert bench.running()
    assert result_of(bench.owner("", "fallback", "successor"))["confirmed_at"]
    assert bench.running() == []


def test_descriptors_count_as_sent_only_once_they_are_received(monkeypatch):
    monkeypatch.setattr(platform, "LINUX", False)
    sender, receiver = socket.socketpair()
    with ThreadPoolExecutor() as pool, sender:
        with receiver:
            sending = pool.submit(platform.send_descriptors, sender, [0])
            platform.wait_readable([receiver.fileno()], None)
        assert isinstance(sending.exception(), ConnectionError)


def test_a_clock_correction_changes_no_identity(monkeypatch):
    monkeypatch.setattr(platform, "HAS_PROC", False)
    pid, corrected = psutil.Process().pid, psutil.boot_time() + 90
    before = platform.boot_id(), platform.read_process(pid).identity
    monkeypatch.setattr(psutil._psplatform, "boot_time", lambda: corrected)
    assert (platform.boot_id(), platform.read_process(pid).identity) == before
