"""Types the tutorial's commands and answers into a real terminal, and expects the lines that it prints."""

import os
import pty
import re
import select
import shlex
import subprocess
import time
from pathlib import Path

import pytest
from draft_kit import needs_overlays
from kit import INTERLOCK, PATIENCE_S, edit, shell

from interlock import calls, say
from interlock.domain.text import output

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"
READY = "[ready]"
SLOW = "echo 'debug = on' >> staging.conf; echo half''way; sleep 60; echo 'debug = on' >> prod.conf"
REPLIES = (
    *(calls(edit("staging.conf"), shell("grep 30 staging.conf")), say("Done.")),
    *(calls(edit("prod.conf", "10", "20")), say("Done.")),
    *(calls(edit("prod.conf", "= 3", "= 5")), say("Done.")),
    *(calls(edit("prod.conf", "= 5", "= 3"), edit("staging.conf", "retries = 3", "retries = 5")), say("Done.")),
    calls(shell(SLOW)),
    *(calls(shell("cp staging.conf prod.conf")), say("They match.")),
)


class Bash:
    def __init__(self, shop):
        self.fd, theirs = pty.openpty()
        self.printed, self.read_to = b"", 0
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        command = ["setsid", "--ctty", "bash", "--norc", "--noediting"]
        env = shop.env | {"PS1": READY, "COLUMNS": "120", "HISTFILE": os.devnull}
        shop.children.append(subprocess.Popen(command, cwd=shop.ws, env=env, **streams))
        os.close(theirs)
        self.run(f'interlock() {{ {shlex.join(INTERLOCK)} "$@"; }}')

    def run(self, command):
        self.expect(READY)
        self.type(command + "\n")
        self.expect(command)

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def expect(self, line):
        """Waits for it, after what was expected before. `…` stands for any text on that line."""
        pattern, deadline = re.compile(".*?".join(map(re.escape, line.split("…")))), time.monotonic() + PATIENCE_S / 3
        while not (found := pattern.search(shown := output(self.printed.decode(errors="ignore")), self.read_to)):
            assert time.monotonic() < deadline, f"{line!r} is not in:\n{shown[self.read_to :]}"
            if select.select([self.fd], [], [], 0.1)[0]:
                self.printed += os.read(self.fd, 65536)
        self.read_to = found.end()


@pytest.mark.system  # a real shell starts each command cold
@needs_overlays
def test_the_tutorial_goes_as_it_is_printed(shop):
    shop.without_settings()
    blocks = re.findall(r"(?ms)^```console\n(.*?)^```", PAGE.read_text(encoding="utf-8"))
    shop.model.will(*REPLIES)
    bash = Bash(shop)
    try:
        for line in "".join(blocks).splitlines():
            prompt, asks, answer = line.partition("[l]ater: ")
            if line.startswith("$ "):
                bash.run(line[2:])
            elif line == "^C":
                bash.type("\x03")
            elif asks:
                bash.expect(prompt + asks)
                bash.type(answer + "\n")
            else:
                bash.expect(line)
        bash.expect(READY)
    finally:
        os.close(bash.fd)
    assert "only staging.conf for now" in shop.model.heard(6)
