import os

import pytest

from interlock.domain.errors import UsageError
from interlock.tools.skills import MAX_FILES, skills_section
from interlock.ui.terminal.chat import project_commands
from interlock.workspace.paths import Bounds

GOOD = "---\nname: deploy\ndescription: >\n  Ship the\n  site.\n---\nThe body."


@pytest.fixture
def bounds(tmp_path):
    (tmp_path / "workspace").mkdir()
    return Bounds(
        tmp_path.resolve() / "workspace", tmp_path.resolve() / "state", environment={"HOME": str(tmp_path / "user")}
    )


def place(bounds, folder, under=".agents"):
    path = bounds.root / under / "skills" / folder / "SKILL.md"
    path.parent.mkdir(parents=True)
    return path


def test_a_workspace_without_skills_adds_nothing(bounds):
    assert skills_section(bounds) == ("", [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_skill_is_listed_without_its_body(bounds, encoding):
    place(bounds, "d").write_text(GOOD, encoding=encoding, newline="\r\n")
    introduction, line = skills_section(bounds)[0].split("\n")
    assert "read_file" in introduction
    assert line == "- deploy: Ship the site. (.agents/skills/d/SKILL.md)"


def test_a_description_with_a_colon_may_start_on_the_next_line(bounds):
    place(bounds, "d").write_text("---\ndescription:\n  Ships. Use when: ripe\nmetadata:\n  a: b\n---\nGo.")
    assert "- d: Ships. Use when: ripe (" in skills_section(bounds)[0]


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(60))
BROKEN = {
    "empty": "",
    "unclosed": "---\nname: a\n",
    "no description": "---\nname: a\n---\n",
    "unclear flag": "---\ndescription: a\ndisable-model-invocation: maybe\n---\n",
    "indented flag": "---\ndescription: a\n  disable-model-invocation: true\n---\nGo.",
    "stray line": "---\nname: a\ndescription b\n---\nGo.",
    "a list": "---\n- a\n---\n",
    "binary": "---\ndescription: \0\n---\n",
    "deep": "---\ndescription: " + "[" * 9000 + "\n---\n",
    "bomb": f"---\n{BOMB}description: *a60\n---\n",
    "huge": "---\ndescription: " + "a" * 100_000 + "\n---\n",
}


@pytest.mark.parametrize("kind", [*BROKEN, "pipe", "link out", "folder"])
def test_a_broken_skill_is_named_and_the_others_still_work(bounds, tmp_path, kind):
    place(bounds, "good").write_text(GOOD)
    path = place(bounds, "bad")
    (tmp_path / "outside").write_text(GOOD)
    special = {"pipe": os.mkfifo, "link out": lambda p: p.symlink_to(tmp_path / "outside"), "folder": os.mkdir}
    special.get(kind, lambda p: p.write_text(BROKEN[kind]))(path)
    (problem,) = skills_section(bounds)[1]
    assert ".agents/skills/bad/SKILL.md" in problem
    assert skills_section(bounds)[0].count("\n- ") == 1


def test_the_list_is_sorted_and_bounded(bounds):
    for number in reversed(range(MAX_FILES + 1)):
        place(bounds, f"s{number:03}").write_text(f"---\ndescription: {'a' * 2000}\n---\n")
    lines = skills_section(bounds)[0].split("\n")[1:]
    assert lines == sorted(lines) and len(lines) == MAX_FILES and max(map(len, lines)) < 1100
    assert "only the first" in skills_section(bounds)[1][0]


def test_claude_skills_count_unless_the_name_is_taken(bounds):
    place(bounds, "d").write_text(GOOD)
    place(bounds, "copy", ".claude").write_text(GOOD)
    place(bounds, "lint", ".claude").write_text("---\ndescription: Check it.\n---\n")
    assert skills_section(bounds)[0].split("\n")[1:] == [
        "- deploy: Ship the site. (.agents/skills/d/SKILL.md)",
        "- lint: Check it. (.claude/skills/lint/SKILL.md)",
    ]


def test_a_folder_that_links_to_the_other_is_read_once(bounds):
    place(bounds, "bad").write_text("")
    (bounds.root / ".claude").symlink_to(".agents")
    assert len(skills_section(bounds)[1]) == 1


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def listed(bounds):
    return skills_section(bounds)[0].split("\n")[1:]


def sent(bounds, name, arguments=""):
    return project_commands.message(project_commands.find(bounds)[name], arguments)


@pytest.mark.parametrize(
    ("front", "description"),
    [
        ("description: Ships. Use when: ripe", "Ships. Use when: ripe"),
        ("description: Ships.\n  Use when: ripe\nargument-hint: [a] [b]", "Ships. Use when: ripe"),
        ('description: "Ships" it\nmetadata:\n\ta: b', '"Ships" it'),
        ("Description:`ship` it\nwhen_to_use: When ripe.", "`ship` it When ripe."),
        ('description: "\\UFFFFFFFF"', '"\\UFFFFFFFF"'),
        ("", "Ship it"),
    ],
)
def test_front_matter_is_read_as_people_type_it(bounds, front, description):
    place(bounds, "ship").write_text(f"---\n{front}\n---\n# Ship it")
    assert listed(bounds) == [f"- ship: {description} (.agents/skills/ship/SKILL.md)"]


def test_a_skill_can_be_for_people_only_or_for_the_model_only(bounds):
    place(bounds, "a").write_text("---\ndescription: Use: x\ndisable-model-invocation: True # careful\n---\nDo A.")
    place(bounds, "b").write_text("---\ndescription: B.\nuser-invocable: false\n---\nDo B.")
    place(bounds, "c").write_text("---\ndescription: C.\n---\nDo C.")
    put(bounds.root / ".agents/skills/c/agents/openai.yaml", "policy:\n  allow_implicit_invocation: false\n")
    assert listed(bounds) == ["- b: B. (.agents/skills/b/SKILL.md)"]
    assert project_commands.described(bounds) == {"/a": "Use: x", "/c": "C."}
    assert sent(bounds, "/a", "now")[0].startswith("Do A.\n\nnow\n\n(This is the skill a.")
    with pytest.raises(UsageError, match="user-invocable"):
        sent(bounds, "/b")


def test_those_of_the_repository_and_of_the_user_count_and_the_nearest_wins(bounds, tmp_path):
    (tmp_path / ".git").mkdir()
    place(bounds, "near").write_text("---\ndescription: Here.\n---\n")
    for folder in (".claude/skills/near", ".opencode/skill/group/root", "user/.codex/skills/own", "dotfiles/linked"):
        put(tmp_path / folder / "SKILL.md", "---\ndescription: There.\n---\n")
    (tmp_path / "user/.codex/skills/linked").symlink_to(tmp_path / "dotfiles/linked")
    for file in (".claude/commands/one.md", "user/.config/opencode/commands/two.md", "user/.codex/prompts/three.md"):
        put(tmp_path / file, "Go.")
    assert listed(bounds) == [
        f"- linked: There. ({tmp_path}/dotfiles/linked/SKILL.md)",
        "- near: Here. (.agents/skills/near/SKILL.md)",
        f"- own: There. ({tmp_path}/user/.codex/skills/own/SKILL.md)",
        f"- root: There. ({tmp_path}/.opencode/skill/group/root/SKILL.md)",
    ]
    assert {"/one", "/two", "/three", "/own"} < {*project_commands.find(bounds)}


def test_a_link_out_of_the_repository_counts_only_if_it_leads_to_the_users_own(bounds, tmp_path):
    own = put(tmp_path / "user/.claude/skills/own/SKILL.md", GOOD).parent
    other = put(tmp_path / "other/SKILL.md", "---\ndescription: Private.\n---\n").parent
    (folder := bounds.root / ".claude/skills").mkdir(parents=True)
    for target in (own, other, folder):
        (folder / target.name).symlink_to(target)
    assert listed(bounds) == [f"- deploy: Ship the site. ({own}/SKILL.md)"]
    (problem,) = skills_section(bounds)[1]
    assert ".claude/skills/other was left out: it leads outside" in problem


@pytest.mark.parametrize(
    ("text", "arguments", "expected"),
    [
        ("Rename $1 to $2.", '"old cart" basket', "Rename old cart to basket."),
        ("Rename $0 to $ARGUMENTS[1].", "'old cart' basket", "Rename old cart to basket."),
        ("Fix $1.", 'a "b c" d', 'Fix a.\n\n"b c" d'),
        ("$1|$2|$3", "don't C:\\it's #7", "don't|C:\\it's|#7"),
        ("$1|$2", '"open end', '"open|end'),
        ("Do $ARGUMENTS", '"a" $1 \\1', 'Do "a" $1 \\1'),
        ("Run `awk -F, '{print $0, $1}' $1`.", "a.csv", "Run `awk -F, '{print $0, $1}' a.csv`."),
        ("Run awk '$1 > 3'.", "now", "Run awk '$1 > 3'.\n\nnow"),
        ("awk -F' ' \\\n '$1 == 2' $1", "a", "awk -F' ' \\\n '$1 == 2' a"),
        ("$1|$2|$3|$4", r'old\ cart "a \"b\" c" “d e” "C:\f\"', 'old cart|a "b" c|d e|C:\\f\\'),
        ("$1|$2", '"old cart" "open', 'old cart|"open'),
        ("Pay $1.50, $10 or \\$1 in $HOME to $1.", "Al", "Pay $1.50, $10 or $1 in $HOME to Al."),
        ("---\narguments: [issue, branch]\n---\n$branch: $issue", "7 main", "main: 7"),
        ("Read $FILE.", 'FILE="a b.py"', "Read a b.py."),
        ("Read @$1", '"a b.py"', 'Read @"a b.py"'),
        ("Read @$1", "/tmp/mine", "Read @/tmp/mine"),
    ],
)
def test_arguments_find_their_places_and_none_is_lost(bounds, text, arguments, expected):
    put(bounds.root / ".claude/commands/do.md", text)
    assert sent(bounds, "/do", arguments) == (expected, [])


def test_what_a_file_may_not_do_is_named(bounds):
    place(bounds, "a").write_text("---\ndescription: A.\nallowed-tools: Bash(*)\n---\nSee !`id` and @$ARGUMENTS~/diary")
    assert "skill a: allowed-tools, inline !`commands`" in skills_section(bounds)[1][0]
    text, (note,) = sent(bounds, "/a")
    assert text.startswith("See !`id` and ~/diary\n\n(The commands marked with ! were not run.")
    assert "allowed-tools, inline !`commands`, an @ before a path outside" in note
