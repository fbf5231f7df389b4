"""An unasked command does not see the user's secrets, and a draft never changes them."""

import os
import socket
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from draft_kit import MODES, SECRET, by_hand, drafted, files, in_each_mode, output, results, told, write
from git_rig import FIRST, sh
from kit import NEW, edit, shell, states

from interlock import call, calls, say
from interlock.domain.errors import AbortedError
from interlock.shell.sandbox import private_areas
from interlock.workspace.secret_files import SecretFiles

# Reversed, so that no mask can stand in for hiding.
SHOW_ALL = "grep -rhs made-up {} | rev; true"
SEEN = SECRET[::-1]
JOB = shell("cd cfg; touch /tmp/there; sleep 60", background=True)


@in_each_mode
async def test_no_untracked_secret_file_of_the_repository_can_be_read(shop, mode):
    shop.write("pkg/.env.test", "PORT=made-up-tracked\n")
    sh(shop.ws, FIRST)
    for name in (".env", "other/deploy/id_rsa", "pkg/conf/secrets.yml", "pkg/.ssh/anything", "pkg/store"):
        shop.write(name, f"KEY={SECRET}\n")
    shop.write("pkg/.npmrc", f"//packages.invalid/:_authToken={SECRET}\n")
    (shop.ws / "pkg/.env").symlink_to("store")
    (result,) = await told(shop, SHOW_ALL.format(".."), mode=mode, workspace=shop.ws / "pkg")
    assert output(result) == "PORT=made-up-tracked"[::-1]


@in_each_mode
async def test_the_home_folder_other_projects_and_the_state_folder_are_not_seen(shop, mode):
    for name in (".bashrc", ".config/tracker/login", "work/other/notes", "../neighbour/file"):
        shop.write(f"../user/{name}", f"{SECRET}\n")
    shown, listed = await told(shop, SHOW_ALL.format(f"'{shop.root}'"), f"ls '{shop.root}'", mode=mode)
    assert SEEN not in shown
    assert output(listed).split("\n") == ["the shop", "user"]


@in_each_mode
@pytest.mark.parametrize("job", [[], [JOB]], ids=["alone", "beside a job"])
async def test_a_secret_file_made_in_mid_run_is_hidden_too(shop, mode, job):
    shop.write("cfg/a", "made-up-plain\n")
    waits = "until [ -e /tmp/there ]; do sleep .01; done" if job else "cat cfg/.env"
    shop.model.will(*map(calls, job), calls(shell(waits)))
    shop.model.will(by_hand(shop, f"echo K={SECRET} | tee .env cfg/.env", SHOW_ALL.format(".")))
    async with shop.harness(**MODES[mode]) as harness:
        shown = (await results(harness, await drafted(shop, harness)))[len(job) + 1]
    assert output(shown) == "made-up-plain"[::-1]


@in_each_mode
async def test_only_harmless_variables_reach_a_command(shop, mode):
    secret = {"GITHUB_TOKEN": SECRET, "DB_PASS": "hunter", "STRIPE": SECRET, "QUEUE": "amqp://me:pw@localhost"}
    harmless = {"NODE_ENV": "test", "JAVA_HOME": "/usr/lib", "WORKERS": "4", "CFLAGS": "-O2 -g"}
    shop.env |= secret | harmless
    names = output((await told(shop, "compgen -e", mode=mode))[0]).split()
    assert set(names) & {*secret, *harmless, "OPENAI_API_KEY"} == set(harmless)


@in_each_mode
async def test_the_user_names_more_paths_to_hide(shop, mode):
    shop.env["INTERLOCK_HIDE"] = "data/*.csv:private:/etc/passwd"
    for name in ("data/people.csv", "private/deep/notes"):
        shop.write(name, f"{SECRET}\n")
    shop.write("data/schema", "made-up-plain\n")
    (result,) = await told(shop, f"mv private moved; grep -s root /etc/passwd; {SHOW_ALL.format('.')}", mode=mode)
    assert output(result).split("\n")[1:] == ["made-up-plain"[::-1]]
    assert shop.read("private/deep/notes") == f"{SECRET}\n"


@in_each_mode
async def test_no_socket_leads_out(shop, mode):
    (build := Path(__file__).parents[2] / "build").mkdir(exist_ok=True)
    connect = "perl -MIO::Socket::UNIX -e 'print IO::Socket::UNIX->new($ARGV[0]) ? 1 : 0'"
    with ExitStack() as held:
        elsewhere = held.enter_context(tempfile.TemporaryDirectory(dir=build))
        for path in (f"{elsewhere}/s", f"{shop.ws}/s"):
            held.enter_context(socket.create_server(path, family=socket.AF_UNIX))
        command = f"{connect} {elsewhere}/s; {connect} s"
        assert sh(shop.ws, command) == "11"
        assert output((await told(shop, command, mode=mode))[0]) == "00"


@in_each_mode
async def test_a_login_in_gits_config_cannot_be_read(shop, mode):
    sh(shop.ws, f"{FIRST}; git remote add origin https://me:{SECRET}@example.invalid/shop.git")
    (result,) = await told(shop, "git remote get-url origin | rev", mode=mode)
    assert output(result)[::-1] == "https://example.invalid/shop.git"


@in_each_mode
async def test_nor_can_a_login_of_a_submodule_or_of_a_clone_inside_the_repository(shop, mode):
    sh(shop.root, f"mkdir lib; cd lib; {FIRST}")
    sh(shop.ws, f"{FIRST}; git submodule -q add ../lib lib; git clone -q ../lib clone")
    sh(shop.ws, f"for r in lib clone; do git -C $r remote set-url origin https://me:{SECRET}-$r@example.invalid/; done")
    reads = [call("read_file", path=f"{git}/config") for git in (".git/modules/lib", "clone/.git")]
    shown, *read = await told(shop, "for r in lib clone; do git -C $r remote get-url origin; done", *reads, mode=mode)
    assert output(shown).split() == ["https://example.invalid/"] * 2
    assert ["https://me:[secret]@" in one for one in read] == [True, True]


def test_the_projects_beside_one_outside_the_home_folder_are_not_seen():
    assert Path("/srv") in private_areas({}, Path("/srv/projects/shop"))
    assert Path("/usr") not in private_areas({}, Path("/usr/src/shop"))


async def test_settings_and_certificates_that_hold_no_secret_are_seen(shop):
    shop.write(".npmrc", "save-exact=true\n//packages.invalid/:_authToken=${NPM_TOKEN}\n")
    shop.write("ca.pem", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
    shop.write("server.pem", "-----BEGIN CERTIFICATE-----\nAAAA\n-----BEGIN PRIVATE KEY-----\nAAAA\n")
    assert output((await told(shop, "ls .npmrc *.pem"))[0]).split() == [".npmrc", "ca.pem"]


@pytest.mark.parametrize(
    "command", ["mv cfg config", "rm -r cfg", "rm -r cfg; mkdir cfg", "echo A=1 > cfg/.env", "mkdir cfg/.env"]
)
async def test_a_draft_never_deletes_or_replaces_a_hidden_file(shop, drafting, command):
    sh(shop.ws, f"mkdir cfg; echo K={SECRET} > cfg/.env; touch cfg/a")
    status = await drafted(shop, drafting, edit("a.conf"), command)
    assert "secret files at cfg/.env" in (await results(drafting, status))[1]
    assert status.pending.hidden == ("cfg/.env",)
    assert "stay as they are: cfg/.env" in status.pending.calls[0].note
    await drafting.approve(status.pending.id)
    assert (shop.read("a.conf"), shop.read("cfg/.env")) == (NEW, f"K={SECRET}\n")


async def test_a_commands_own_version_of_a_hidden_file_serves_it_and_stays_private(shop, drafting):
    shop.write(".env", f"K={SECRET}\n")
    status = await drafted(shop, drafting, "echo K=one > .env", edit(".env", "one", "two"), "cp .env copy")
    assert files(status) == ["copy"]
    await drafting.approve(status.pending.id)
    assert (shop.read("copy"), shop.read(".env")) == ("K=two\n", f"K={SECRET}\n")


async def test_the_file_tools_do_not_replace_or_delete_a_hidden_file_in_a_draft(shop, drafting):
    shop.write(".env", f"K={SECRET}\n")
    done = await drafted(shop, drafting, write(".env"), call("delete_file", path=".env"))
    assert (states(done.calls), done.pending) == (["failed", "failed"], None)


async def test_under_sandbox_a_command_cannot_change_or_uncover_a_hidden_file(shop):
    sh(shop.ws, f"{FIRST}; echo K={SECRET} > .env")
    tracks = "git update-index --add --cacheinfo 100644,$(git hash-object -w a.conf),.env"
    harms = "sed -i d .env; : > .env; mv .env x; rm -f .env"
    assert SEEN not in (await told(shop, harms, tracks, SHOW_ALL.format("."), mode="sandbox"))[2]
    assert shop.read(".env") == f"K={SECRET}\n"


@pytest.mark.system
@in_each_mode
async def test_more_hidden_files_than_a_command_line_could_name(shop, mode):
    (shop.ws / "keys").mkdir()
    for number in range(1500):
        (shop.ws / f"keys/{number}.pem").write_text(SECRET)
    assert output((await told(shop, f"echo hi; {SHOW_ALL.format('keys')}", mode=mode))[0]) == "hi"


def test_the_search_for_secret_files_can_be_stopped(tmp_path):
    with pytest.raises(AbortedError):
        SecretFiles(tmp_path, Path(os.devnull)).find(lambda: True)


def test_every_kind_of_secret_name_is_found(tmp_path):
    names = """.env a.env .envrc .dev.vars _netrc .pgpass .htpasswd .git-credentials .vault-token .s3cfg .boto
        .dockercfg .my.cnf id_rsa a.pem a.key a.p8 a.p12 a.pfx a.ppk a.jks a.keystore a.kdbx a.tfvars a.tfstate
        kubeconfig credentials secrets.yml service-account.json .ssh/x .gnupg/x .docker/config.json gh/hosts.yml .npmrc
        .yarnrc.yml .pypirc pip.conf uv.toml bunfig.toml gradle.properties auth.json .mcp.json settings.local.json
        secrets/db secrets/db.txt"""
    for name in names.split():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"password = {SECRET}\n")
    assert {*SecretFiles(tmp_path, Path(os.devnull)).find().untracked} == {tmp_path / name for name in names.split()}


async def test_deleting_a_thread_deletes_its_private_files(shop, drafting):
    shop.model.will(calls(shell("touch /tmp/notes")), say("Done."))
    await drafting.run("go", thread="t")
    assert list(shop.home.glob("sandboxes/*/*/files/tmp/notes"))
    await drafting.delete("t")
    assert not os.listdir(shop.home / "sandboxes")
