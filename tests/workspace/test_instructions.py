import os
from dataclasses import replace

import pytest

from interlock.workspace.instructions import folder_instructions, workspace_instructions
from interlock.workspace.paths import Bounds


@pytest.fixture
def bounds(tmp_path):
    (tmp_path / "repo/apps/ws/sub").mkdir(parents=True)
    (tmp_path / "config").mkdir()
    return Bounds(tmp_path.resolve() / "repo/apps/ws", tmp_path.resolve() / "state")


def standing(bounds):
    sections = workspace_instructions(bounds, bounds.state.parent / "config")
    return [text for section in sections if (text := section.partition("\n\n")[2])]


def told(bounds, **files):
    """What the model gets, and what the user is told."""
    for name, text in files.items():
        (bounds.root / name).parent.mkdir(parents=True, exist_ok=True)
        (bounds.root / name).write_text(text)
    problems = []
    return "\n".join(workspace_instructions(bounds, bounds.state.parent / "config", problems.append)), problems


def test_the_users_come_first_and_then_the_repositorys_from_its_root_down(bounds, tmp_path):
    for name in ("AGENTS.md", "mine", "repo/AGENTS.md", "repo/CLAUDE.md", "repo/apps/CLAUDE.md"):
        (tmp_path / name).write_text(name)
    (tmp_path / "config/AGENTS.md").symlink_to("../mine")
    (bounds.root / "AGENTS.md").write_text("here")
    assert standing(bounds) == ["mine", "here"]
    (tmp_path / "repo/.git").mkdir()
    assert standing(bounds) == ["mine", "repo/AGENTS.md", "repo/apps/CLAUDE.md", "here"]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to make another user's folder")
def test_another_users_repository_above_the_workspace_does_not_count(bounds, tmp_path):
    (tmp_path / "AGENTS.md").write_text("theirs")
    (tmp_path / ".git").mkdir()
    os.chown(tmp_path / ".git", 54321, 54321)
    assert standing(bounds) == []


@pytest.mark.parametrize("target", ["../../../outside", ".env", "AGENTS.md"])
def test_instructions_never_come_from_outside_or_from_a_secret(bounds, tmp_path, target):
    (tmp_path / "repo/.git").mkdir()
    (bounds.root / target).write_text("private")
    (bounds.root / "AGENTS.md").unlink(missing_ok=True)
    (bounds.root / "AGENTS.md").symlink_to(target)
    (bounds.root / "sub/AGENTS.md").symlink_to(f"../{target}")
    assert standing(bounds) == []
    assert folder_instructions(bounds, ["sub/a"]) == {}
    (bounds.root / "CLAUDE.md").write_text("Use tabs.\n")
    assert standing(bounds) == ["Use tabs."]


def test_long_instructions_are_cut(bounds):
    (bounds.root / "AGENTS.md").write_text("rule\n" * 100_000, "utf-16")
    (text,) = standing(bounds)
    assert len(text) < 33_000 and text.endswith("Read AGENTS.md for the rest.]")


def test_instructions_that_are_not_text_are_not_dropped_in_silence(bounds):
    (bounds.root / "AGENTS.md").write_bytes(b"Use tabs.\0\n")
    assert told(bounds) == ("", ["AGENTS.md was left out: it is not text."])


def test_a_file_gets_those_of_each_subfolder_above_it_but_not_a_dependencys(bounds):
    for folder in (".", "sub", "sub/deep", "other", "sub/node_modules/left"):
        (bounds.root / folder).mkdir(parents=True, exist_ok=True)
        (bounds.root / folder / "AGENTS.md").write_text(folder)
    found = folder_instructions(bounds, ["sub/deep/new/a", "sub/node_modules/left/a", "a", ".", "/elsewhere/a", ""])
    assert [text.partition("\n\n")[2] for text in found.values()] == ["sub", "sub/deep"]


def test_imports_are_followed_outside_code_and_a_circle_ends(bounds, tmp_path):
    (tmp_path / "repo/.git").mkdir()
    main = "See @docs/__a__.md, **@my\\ b.md** and ask @alice or al@c.md.\n`@c.md`\n```\n@c.md\n```\n<!-- @c.md -->"
    files = {"docs/__a__.md": "ONE @../../../top.md#x", "../../top.md": "TWO @apps/ws/CLAUDE.md", "my b.md": "THREE"}
    text, problems = told(bounds, **files, **{"CLAUDE.md": main, "c.md": "NEVER"})
    assert [text.count(word) for word in ("See", "ONE", "TWO", "THREE", "NEVER")] == [1, 1, 1, 1, 0]
    assert problems == []


@pytest.mark.parametrize(
    ("path", "why"),
    [
        *((path, "secrets") for path in (".env", "to-env.md", "hidden.md", "../../.git/config")),
        *((path, "outside") for path in ("../../../out.md", "to-out.md", "~/out.md")),
        ("docs/gone.md", "does not exist"),
        ("pipe.md", "Not a regular file"),
    ],
)
def test_an_import_that_cannot_be_followed_is_named(bounds, tmp_path, path, why):
    bounds = replace(bounds, hide=lambda root: [root / "hidden.md"], environment={"HOME": str(tmp_path)})
    (bounds.root / "to-env.md").symlink_to(".env")
    (bounds.root / "to-out.md").symlink_to(tmp_path / "out.md")
    os.mkfifo(bounds.root / "pipe.md")
    private = dict.fromkeys([".env", "hidden.md", "../../.git/config", "../../../out.md"], "PRIVATE")
    text, (problem,) = told(bounds, **private, **{"CLAUDE.md": f"Use tabs. @{path}"})
    assert "Use tabs." in text and "PRIVATE" not in text
    assert f"@{path} in CLAUDE.md" in problem and why in problem


def test_a_repository_of_dotfiles_does_not_open_the_home_folder_to_imports(bounds, tmp_path):
    (tmp_path / ".git").mkdir()
    files = {"CLAUDE.md": "@~/diary.md", "../../../diary.md": "PRIVATE"}
    text, (problem,) = told(replace(bounds, environment={"HOME": str(tmp_path)}), **files)
    assert "PRIVATE" not in text and "outside" in problem


def test_huge_imports_are_cut_and_bounded(bounds):
    files = {f"{number}.md": "rule\n" * 50_000 for number in range(9)}
    text, problems = told(bounds, **files, **{"CLAUDE.md": " ".join(f"@{name}" for name in files)})
    assert len(text) < 161_000
    assert "@0.md in CLAUDE.md is too long" in problems[0] and "further import" in problems[-1]


def test_the_other_agents_files_count_and_one_that_is_passed_over_is_named(bounds, tmp_path):
    bounds = replace(bounds, environment={"HOME": str(tmp_path)})
    files = {"../../../.claude/CLAUDE.md": "@~/mine.md", "../../../mine.md": "MINE", "AGENTS.md": "A", "CLAUDE.md": "B"}
    files |= {".claude/CLAUDE.md": "KEPT", ".claude/rules/a/b.md": "RULE", "CLAUDE.local.md": "LOCAL"}
    text, (problem,) = told(bounds, **files)
    assert all(word in text for word in ("MINE", "KEPT", "RULE", "LOCAL"))
    assert problem.startswith("CLAUDE.md was left out, since AGENTS.md")


def test_a_claude_file_that_imports_the_agents_file_adds_to_it(bounds):
    text, problems = told(bounds, **{"AGENTS.md": "SHARED", "CLAUDE.md": "@./AGENTS.md\n\nEXTRA"})
    assert (text.count("SHARED"), text.count("EXTRA"), problems) == (1, 1, [])
    assert "CLAUDE" not in str(told(bounds, **{"CLAUDE.md": "@AGENTS.md\n"}))


def test_an_import_counts_among_tags_and_in_a_table(bounds):
    written = "<rules>\n@a.md `see @b.md now`\n<!-- @c.md -->\n</rules>\n\n|x|@d.md|\n\n<!--\n\n@e.md\n\n-->"
    text, problems = told(bounds, **{f"{name}.md": f"IN-{name}" for name in "abcde"}, **{"CLAUDE.md": written})
    assert ([name for name in "abcde" if f"IN-{name}" in text], problems) == (["a", "d"], [])


def test_other_agents_settings_give_no_secret_and_their_instructions_are_named(bounds):
    files = {".claude.json": '{"primaryApiKey": "made-up"}', "opencode.json": '{"instructions": ["a.md"]}'}
    text, (named, secret) = told(bounds, **files, **{"CLAUDE.md": "@.claude.json"})
    assert "made-up" not in text and "secrets" in secret and "opencode.json are not read" in named
