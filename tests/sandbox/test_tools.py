"""Toolchains, caches and git work in the sandbox as they do outside."""

import shutil
import socket
import sys

import pytest
from draft_kit import SECRET, by_hand, drafted, files, in_each_mode, output, picture, results, told
from git_rig import FIRST, sh
from kit import NEW, OLD, edit, shell

from interlock import calls
from interlock.shell import toolchains

IDENTITY = "[user]\nname = Shop Owner\nemail = owner@example.invalid\n"


def program(shop, path, text):
    shop.write(f"../user/{path}", text)
    (shop.user / path).chmod(0o755)


def on_path(shop, *folders):
    shop.env["PATH"] = ":".join([*(str(shop.user / folder) for folder in folders), shop.env["PATH"]])


@in_each_mode
async def test_only_the_workspace_and_private_folders_can_be_written(shop, mode):
    places = "for p in / /usr /etc . ~ /tmp; do [ -w $p ] && echo $p; done; touch ~/made ../made"
    places += "; grep CapEff /proc/$$/status"
    *writable, capabilities = output((await told(shop, places, mode=mode))[0]).split("\n")
    assert writable == [*["."] * (mode != "plan"), str(shop.user), "/tmp"]
    assert capabilities.split()[1] == "0" * 16
    assert not list(shop.root.glob("made")) + list(shop.user.iterdir())


@in_each_mode
async def test_tmp_and_the_home_folder_last_from_one_process_to_the_next(shop, mode):
    await told(shop, "echo one > /tmp/a; mkdir -p ~/.cache/kit; echo two > ~/.cache/kit/b", mode=mode)
    assert output((await told(shop, "cat /tmp/a ~/.cache/kit/b", mode=mode))[0]) == "one\ntwo"


@pytest.mark.parametrize("network", [False, True])
async def test_the_network_is_off_unless_allowed(shop, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        (result,) = await told(shop, f": > /dev/tcp/127.0.0.1/{server.getsockname()[1]}", allow_network=network)
    assert result.startswith("Exit status 0") is network


@in_each_mode
async def test_a_toolchain_that_nobody_listed_runs_without_its_logins(shop, mode):
    program(
        shop, ".kit/1.0/bin/kit", '#!/bin/sh\ncd "${0%/*}/.."; echo run >> runtime/log; cat runtime/log; ls . etc\n'
    )
    shop.write("../user/.kit/1.0/runtime/log", "installed\n")
    for name in ("credentials.json", "token", "etc/config.yml"):
        shop.write(f"../user/.kit/1.0/{name}", f"access_token: {SECRET}\n")
    (shop.user / ".kit/current").symlink_to("1.0")
    on_path(shop, ".kit/current/bin")
    (result,) = await told(shop, "kit", mode=mode)
    assert output(result).split() == ["installed", "run", ".:", "bin", "etc", "runtime", "etc:"]
    assert (shop.user / ".kit/1.0/runtime/log").read_text() == "installed\n"


async def test_a_link_on_the_path_leads_to_its_tool_and_that_to_its_interpreter(shop):
    program(shop, "runtimes/lang/bin/lang", '#!/bin/sh\ncat "${0%/*}/../lib/word"\n')
    shop.write("../user/runtimes/lang/lib/word", "interpreted\n")
    program(shop, ".local/share/tools/kit/bin/kit", f"#!{shop.user}/runtimes/lang/bin/lang\n")
    shop.write("../user/.local/share/diary/today", SECRET)
    (shop.user / ".local/bin").mkdir()
    (shop.user / ".local/bin/kit").symlink_to("../share/tools/kit/bin/kit")
    on_path(shop, ".local/bin")
    assert output((await told(shop, "kit; ls ~/.local/share"))[0]).split() == ["interpreted", "tools"]


@pytest.mark.parametrize("folder", ["bin", "libexec"])
async def test_a_wrapper_leads_to_the_tool_that_it_starts_and_that_to_its_own_files(shop, folder):
    program(shop, f"apps/kit-1.2/{folder}/kit", '#!/bin/sh\ncat "${0%/*}/../data/word"\n')
    shop.write("../user/apps/kit-1.2/data/word", "wrapped\n")
    program(shop, ".local/bin/kit", f'#!/bin/sh\nexec "$HOME/apps/kit-1.2/{folder}/kit" "$@"\n')
    on_path(shop, ".local/bin")
    assert output((await told(shop, "kit"))[0]) == "wrapped"


async def test_a_folder_of_scripts_does_not_show_the_folder_around_it(shop):
    program(shop, "Documents/bin/hello", "#!/bin/sh\necho hello\n")
    shop.write("../user/Documents/letter", SECRET)
    on_path(shop, "Documents/bin")
    assert output((await told(shop, "hello; ls ~/Documents"))[0]).split() == ["hello", "bin"]


def test_a_repository_on_the_path_is_shown_only_if_it_is_an_installed_tool(shop):
    for top, part in ((".dotfiles", "zsh"), ("blog", "lib"), (".pyenv", "libexec")):
        program(shop, f"{top}/bin/run", "#!/bin/sh\n")
        sh(shop.user / top, f"mkdir .git {part}")
        on_path(shop, f"{top}/bin")
    shown = toolchains.find(shop.env, [shop.user], []).shown
    assert [str(path.relative_to(shop.user)) for path in shown] == [".dotfiles/bin", ".pyenv", "blog/bin"]


def test_a_toolchains_own_files_do_not_pass_for_logins(shop):
    for name in ("lib/x", "conda-meta/history", "go.env", "history"):
        shop.write(f"../user/kit/{name}", "GOTOOLCHAIN=auto\n")
    program(shop, "kit/bin/run", "#!/bin/sh\n")
    on_path(shop, "kit/bin")
    assert toolchains.find(shop.env, [shop.user], []).hidden == [shop.user / "kit/history"]


async def test_the_projects_interpreter_runs_wherever_it_is_installed(shop):
    shop.env["PATH"] = "/usr/bin:/bin"
    sh(shop.ws, f"{sys.executable} -m venv --without-pip .venv")
    assert output((await told(shop, ".venv/bin/python -c 'import json; print(6 * 7)'"))[0]) == "42"


async def test_an_editable_install_of_another_project_shows_its_code_and_nothing_else(shop):
    shop.write("../user/money/money/__init__.py", "RATE = 42\n")
    shop.write("../user/money/notes", "private\n")
    sh(shop.ws, f"{sys.executable} -m venv --without-pip .venv")
    (next(shop.ws.glob(".venv/lib/*/site-packages")) / "money.pth").write_text(f"{shop.user}/money\n")
    (result,) = await told(shop, ".venv/bin/python -c 'import money; print(money.RATE)'; ls ~/money")
    assert output(result).split() == ["42", "money"]


async def test_a_known_cache_is_warm_and_private_wherever_it_is(shop):
    shop.env |= {"XDG_CACHE_HOME": str(shop.root / "caches"), "UV_CACHE_DIR": str(shop.root / "uv")}
    for name in ("caches/pip/wheel", "caches/mail/inbox", "uv/wheel", "user/.npm/package"):
        shop.write(f"../{name}", "warm\n")
    command = "for f in $XDG_CACHE_HOME/*/* $UV_CACHE_DIR/* ~/.npm/*; do cat $f && echo more >> $f; done"
    assert output((await told(shop, command))[0]).split() == ["warm"] * 3
    assert shop.read("../uv/wheel") == "warm\n"


async def test_a_tools_settings_in_the_home_folder_come_without_their_login(shop):
    shop.write("../user/.npmrc", f"registry=https://packages.invalid/\n//packages.invalid/:_authToken={SECRET}\n")
    assert output((await told(shop, "cat ~/.npmrc"))[0]) == "registry=https://packages.invalid/"


async def test_settings_that_variables_give_come_without_their_login_and_do_not_break_git(shop):
    shop.write("../user/work/uv.toml", f'index-url = "https://me:{SECRET}@packages.invalid/"\n')
    shop.env |= {"UV_CONFIG_FILE": f"{shop.user}/work/uv.toml", "PIP_INDEX_URL": f"https://me:{SECRET}@pip.invalid/"}
    shop.env |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": "*"}
    (result,) = await told(shop, "git init -q /tmp/new && cat $UV_CONFIG_FILE && echo $PIP_INDEX_URL")
    assert output(result).split("\n") == ['index-url = "https://packages.invalid/"', "https://pip.invalid/"]


async def test_a_link_that_a_command_plants_in_its_home_folder_is_not_followed(shop):
    shop.write("../user/.npmrc", "fund=false\n")
    await told(shop, f"ln -sf '{shop.ws}/a.conf' ~/.npmrc; rm -r ~/.config; ln -s '{shop.ws}' ~/.config")
    before = picture(shop.ws)
    assert output((await told(shop, "cat ~/.npmrc"))[0]) == "fund=false"
    assert picture(shop.ws) == before


@pytest.fixture(params=["top", "subfolder", "linked worktree"])
def checkout(request, shop):
    """The workspace, in a repository with a tracked `.env.test`, an untracked `.env`, and LFS where it is installed."""
    shop.write("../user/.gitconfig", f"{IDENTITY}[credential]\nhelper = store\n")
    for folder in (".", "sub"):
        shop.write(f"{folder}/a.conf", OLD)
        shop.write(f"{folder}/.env.test", "PORT=1\n")
        shop.write(f"{folder}/data.bin", "large\n")
    lfs = "git lfs install >/dev/null; git lfs track '*.bin';" if shutil.which("git-lfs") else ""
    own = f"unset GIT_CONFIG_GLOBAL; export HOME='{shop.user}'"
    sh(shop.ws, f"{own}; git init -qb main; {lfs} git add -A; git commit -qm first; git worktree add -q ../linked")
    workspace = {"top": shop.ws, "subfolder": shop.ws / "sub", "linked worktree": shop.root / "linked"}[request.param]
    (workspace / ".env").write_text(f"K={SECRET}\n")
    return workspace


async def test_git_works_in_a_draft_and_the_real_repository_stays_as_it_is(shop, checkout):
    before = picture(shop.ws / ".git")
    steps = (
        "env -i PATH=$PATH HOME=$HOME git status --short",
        edit("a.conf"),
        "git stash -q && cat a.conf && git stash pop -q && cat a.conf",
        "git mv data.bin moved.bin && git add -A && git commit -qm second && git log --format=%an -1 && cat moved.bin",
    )
    async with shop.harness(approve="draft", workspace=checkout) as harness:
        status = await drafted(shop, harness, *steps)
        clean, _, stashed, committed = (await results(harness, status))[:4]
    assert clean == "Exit status 0.\nNo output."
    assert stashed.endswith(OLD + NEW) and "never applied" not in stashed
    assert output(committed) == "Shop Owner\nlarge" and "never applied" in committed
    assert files(status) == ["a.conf", "moved.bin"]
    assert picture(shop.ws / ".git") == before


async def test_under_sandbox_a_commit_is_real_and_git_cannot_be_redirected(shop, checkout):
    commit = "sed -i s/10/30/ a.conf; echo more >> data.bin; git add -A && git commit -qm second"
    plants = "c=$(git rev-parse --git-common-dir); git config core.pager evil; touch $c/hooks/evil; mv $c/hooks $c/h"
    await told(shop, commit, plants, mode="sandbox", workspace=checkout)
    changed = sh(checkout, "git show --relative --name-only --format=%an")
    assert changed.split() == ["Shop", "Owner", "a.conf", "data.bin"]
    assert "evil" not in sh(shop.ws, "cat .git/config; ls .git/hooks")


async def test_under_sandbox_no_hook_can_be_planted_in_a_submodule_or_where_there_were_none(shop):
    sh(shop.root, f"mkdir lib; cd lib; {FIRST}")
    sh(shop.ws, f"{FIRST}; git submodule -q add ../lib lib; rm -r .git/hooks")
    plants = "for g in .git .git/modules/lib; do mkdir -p $g/hooks; touch $g/hooks/evil; done; echo tried"
    assert "tried" in (await told(shop, f"{plants}; git -C lib config core.pager evil", mode="sandbox"))[0]
    assert "evil" not in sh(shop.ws, "cat .git/modules/lib/config; find .git")


async def test_under_sandbox_a_command_cannot_point_git_at_another_repository(shop):
    sh(shop.root, f"mkdir other; cd other; touch f; {FIRST}")
    other = shop.root / "other/.git"
    assert "No such" in (await told(shop, f"echo 'gitdir: {other}' > .git", f"ls {other}", mode="sandbox"))[1]


@pytest.mark.parametrize("mode", ["draft", "sandbox"])
async def test_a_build_writes_around_the_workspace_privately_and_other_writes_there_are_named(shop, mode):
    sh(shop.ws, f"mkdir sub; echo target/ > .gitignore; {FIRST}")
    steps = (
        "mkdir ../target && echo built > ../target/out",
        "cat ../target/out; echo x >> ../a.conf; mv ../sub ../gone",
    )
    built, other = await told(shop, *steps, mode=mode, workspace=shop.ws / "sub")
    assert built == "Exit status 0.\nNo output."
    assert output(other).startswith("built") and "outside the workspace (../a.conf)" in other
    assert (shop.read("a.conf"), shop.exists("target"), shop.exists("sub")) == (OLD, False, True)


async def test_a_commit_of_the_users_in_mid_run_is_no_change_to_git_in_the_draft(shop, drafting):
    sh(shop.ws, FIRST)
    commits = "echo mine > b.conf; git commit -qam mine"
    shop.model.will(calls(shell("touch new; git add new")), by_hand(shop, commits, "git status --short"))
    assert output((await results(drafting, await drafted(shop, drafting)))[1]) == "?? new"


async def test_a_repository_of_dotfiles_does_not_show_the_home_folder(shop):
    shop.write("../user/diary", SECRET)
    sh(shop.user, "git init -q; mkdir project")
    assert output((await told(shop, "ls ~", workspace=shop.user / "project"))[0]) == "project"
