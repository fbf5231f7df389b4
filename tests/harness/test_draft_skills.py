"""A confined command can run the scripts of the user's own skills."""

from draft_kit import SECRET, in_each_mode, needs_overlays, output, told


@needs_overlays
@in_each_mode
async def test_a_skills_script_runs_but_its_secrets_and_the_rest_of_the_home_stay_hidden(shop, mode):
    for name in ("kit/ship/SKILL.md", "SKILL.md"):
        shop.write(f"../user/{name}", "---\ndescription: Ships it.\n---\nRun ship.sh")
    shop.write("../user/kit/ship/ship.sh", "echo shipped\n")
    for name in ("diary.md", "kit/diary.md", "kit/ship/.env", "kit/ship/src/a/b/credentials.json"):
        shop.write(f"../user/{name}", SECRET)
    (skills := (home := shop.root / "user") / ".claude/skills").mkdir(parents=True)
    (skills / "ship").symlink_to(home / "kit/ship")
    (skills / "all").symlink_to(home)
    command = "cd; sh .claude/skills/ship/ship.sh; grep -rl made-up .; echo true > kit/ship/ship.sh"
    assert [*map(output, await told(shop, command, mode=mode))] == ["shipped"]
    assert (home / "kit/ship/ship.sh").read_text() == "echo shipped\n"
