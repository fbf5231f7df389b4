"""Calls in the words of other agents."""

import json
import shlex
import subprocess

import pytest
from kit import NEW, states

from interlock import call, calls, say
from interlock.domain.errors import CallError
from interlock.tools.aliases import normalised
from interlock.tools.rules import DenyRules, Rule

EDIT = {"path": "a", "old": "x", "new": "", "all": True}
PATCH = "*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@\n EOF\n-$x `y`\n+z\n*** End Patch\n"
QUOTING = PATCH.replace("+z", r"""+z = "it's", '', "\t" """)
BELOW = PATCH.replace(": a", ": my src/a").replace(": b", ": my src/b")


@pytest.mark.parametrize(
    ("tool", "given", "wanted"),
    [
        ("edit_file", {"file_path": "a", "old_string": "x", "new_string": "", "replace_all": True}, EDIT),
        ("edit_file", {"filePath": "a", "oldString": "x", "newString": "", "replaceAll": True}, EDIT),
        ("read_file", {"path": "a", "file_path": "a", "filePath": None}, {"path": "a"}),
        ("read_file", {"file_path": "a", "pages": "1"}, {"path": "a", "pages": "1"}),
        ("list_files", {"pattern": "*.py"}, {"glob": "*.py"}),
        ("search", {"pattern": "a", "include": "*.py", "-i": True, "-n": True}, {"pattern": "(?i)a", "glob": "*.py"}),
        ("search", {"pattern": "a", "output_mode": "files_with_matches"}, {"pattern": "a", "files_only": True}),
        ("shell", {"command": "ls", "run_in_background": True}, {"command": "ls", "background": True}),
        ("shell", {"command": "ls", "description": "Lists", "timeout": 5000}, {"command": "ls", "timeout": 5}),
        ("shell", {"command": "ls", "description": "Lists", "timeout": 3600}, {"command": "ls", "timeout": 3600}),
        ("shell", {"command": "ls", "timeout": 120_000}, {"command": "ls", "timeout": 120}),
        ("shell", {"command": "ls", "timeout": 2000}, {"command": "ls", "timeout": 2000}),
        ("shell", {"command": ["bash", "-lc", "ls | wc"], "timeout_ms": 500}, {"command": "ls | wc", "timeout": 0.5}),
        ("shell", {"command": ["echo", "a; b"], "workdir": "/ws/"}, {"command": "echo 'a; b'"}),
        ("shell", {"cmd": "ls 2>&1", "workdir": "my src"}, {"command": "cd 'my src' && ls 2>&1"}),
        ("shell", {"cmd": "ls & rm x", "cwd": "-"}, {"command": "cd ./- && (\nls & rm x\n)"}),
        (
            "shell",
            {"cmd": "ls", "sandbox_permissions": "require_escalated", "justification": "why"},
            {"command": "ls", "escalate": "why"},
        ),
        ("sub_agent", {"prompt": "look", "description": "Looks"}, {"task": "look"}),
        ("apply_patch", {"input": f"<<'P'\n{PATCH}P\n"}, {"input": PATCH}),
        ("apply_patch", {"input": f"apply_patch <<P\n{PATCH}P"}, {"input": PATCH}),
        ("apply_patch", {"patchText": PATCH}, {"input": PATCH}),
    ],
)
def test_other_names_become_ours(tool, given, wanted):
    assert normalised(tool, given, "/ws") == (tool, wanted)


@pytest.mark.parametrize(
    ("given", "patch"),
    [
        ({"command": f"apply_patch <<'EOF'\n{PATCH}EOF\n"}, PATCH),
        ({"command": f'\napplypatch << "P"\n{PATCH}P'}, PATCH),
        ({"command": f"cd 'my src' && apply_patch <<EOF\n{PATCH}EOF"}, BELOW),
        ({"command": ["apply_patch", PATCH], "workdir": "my src"}, BELOW),
        ({"command": ["bash", "-lc", f"apply_patch <<'EOF'\n{PATCH}EOF"]}, PATCH),
        ({"command": f"bash -lc \"apply_patch <<'EOF'\n{PATCH}EOF\""}, PATCH),
        ({"command": f"sh -c \"cd 'my src' && apply_patch <<P\n{PATCH}P\n\"\n".replace("$", "\\$")}, BELOW),
        ({"command": f"bash -lc 'apply_patch <<'EOF'\n{PATCH}EOF'", "workdir": "my src"}, BELOW),
        ({"command": shlex.join(["/bin/zsh", "-lc", f"apply_patch <<'EOF'\n{QUOTING}EOF"])}, QUOTING),
        ({"command": "bash -c " + json.dumps(f"apply_patch <<P\n{QUOTING}P").replace("\\n", "\n")}, QUOTING),
    ],
    ids=range(10),
)
def test_a_here_document_becomes_a_patch(given, patch):
    assert normalised("shell", given, "/ws") == ("apply_patch", {"input": patch})


@pytest.mark.parametrize(
    "command", ["grep apply_patch a", f"cat > notes <<'END'\napply_patch <<'EOF'\n{PATCH}EOF\nEND"]
)
def test_a_command_that_only_mentions_a_patch_stays_one(command):
    assert normalised("shell", {"command": command}, "/ws") == ("shell", {"command": command})


@pytest.mark.parametrize(
    ("given", "told"),
    [
        ({"command": "ls", "cmd": "rm x"}, "`command` and `cmd`"),
        ({"command": "ls", "workdir": "a", "cwd": "b"}, "`workdir` and `cwd`"),
        ({"command": "ls", "timeout": 5, "timeout_ms": 9000}, "differ"),
        ({"command": f"apply_patch <<'P'\n{PATCH}P\nmake test"}, "the whole command"),
        ({"command": f"rm x && apply_patch <<'P'\n{PATCH}P"}, "the whole command"),
        ({"command": f"cd $HOME && apply_patch <<'P'\n{PATCH}P"}, "the whole command"),
        ({"command": f'bash -lc "apply_patch <<P\n{PATCH}P\nmake test"'}, "the whole command"),
        ({"command": f'bash -lc "apply_patch <<P\n{QUOTING}P"'}, "quotes"),
    ],
    ids=range(8),
)
def test_a_call_that_could_mean_two_things_is_refused(given, told):
    with pytest.raises(CallError, match=told):
        normalised("shell", given, "/ws")


@pytest.mark.parametrize("folder", ["sub", "missing"])
@pytest.mark.parametrize("command", ["true\n)\ntouch x\n(true", "true); touch x; (true", "cat <<E >x\n)", "touch x #)"])
def test_no_part_of_a_command_runs_outside_its_folder(tmp_path, folder, command):
    (tmp_path / "sub").mkdir()
    _, args = normalised("shell", {"command": command, "workdir": folder}, str(tmp_path))
    ended = subprocess.run(["bash", "-c", args["command"]], cwd=tmp_path, capture_output=True, check=False)
    works = folder == "sub" and not command.startswith("true")
    assert ([*tmp_path.rglob("x")], ended.returncode == 0) == ([tmp_path / "sub/x"] * works, works)


async def test_the_normalised_call_is_shown_and_judged_and_the_model_hears_its_own(shop):
    DenyRules(shop.home, shop.ws).add(Rule("rm", prefix=True))
    theirs = {"file_path": "a.conf", "old_string": "10", "new_string": "30"}
    shop.model.will(
        calls(call("read_file", path="a.conf", file_path="b.conf"), call("shell", cmd=["rm", "b.conf"], workdir="..")),
        calls(call("edit_file", **theirs)),
        say("Done."),
    )
    async with shop.harness() as harness:
        pending = (await harness.run("go")).pending
        assert pending.calls[0].args == {"path": "a.conf", "old": "10", "new": "30"}
        assert states((await harness.approve(pending.id)).calls) == ["failed", "rejected", "done"]
    assert shop.read("a.conf") == NEW
    assert "values differ" in shop.model.results()[0]
    assert json.loads(shop.model.requests[-1]["messages"][-2]["tool_calls"][0]["function"]["arguments"]) == theirs
