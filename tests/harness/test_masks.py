"""Known secrets are masked in what the model gets, and ordinary values are not."""

import base64
import json
import random

import pytest
from draft_kit import SECRET, by_hand, drafted, heard, results, write
from git_rig import FIRST, sh
from kit import edit, shell, states

from interlock import call, calls, say
from interlock.domain.masks import Masks
from interlock.domain.secret_values import secrets_of_file

BODY = base64.encodebytes(random.Random(1).randbytes(300)).decode().split()
PEM = "\n".join(["-----BEGIN RSA PRIVATE KEY-----", *BODY, "-----END RSA PRIVATE KEY-----", ""])
WEAK = "correct-horse-battery"


def read(path, **more):
    return call("read_file", path=path, **more)


async def run(shop, *steps, approve="all"):
    async with shop.harness(approve=approve) as harness:
        return await results(harness, await drafted(shop, harness, *steps))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", "PORT=4000\r\nexport DB_PASSWORD='@' # ours\r\n"),
        (".env", "# OLD_TOKEN=@\n"),
        (".env", 'A="unclosed\nTOKEN=@\n'),
        (".env", "DATABASE_URL=postgres://shop:@@localhost/shop\n"),
        (".env", "DB=Server=here;Password=@;Port=1\n"),
        ("secrets.json", '{"db": [{"clientSecret": "@"}], "name": "my-shop-backend"}'),
        ("secrets.json", '{"token": "@",} // not JSON'),
        ("secrets.yml", "db:\n  password: @\n"),
        ("secrets.toml", '[db]\npassword = "@"\n'),
        (".pypirc", "[pypi]\nusername = __token__\npassword: @\n"),
        ("credentials", "[default]\naws_secret_access_key = @\n"),
        (".npmrc", "//packages.invalid/:_authToken=@\n"),
        (".netrc", "machine a.invalid login me password @\n"),
        (".pgpass", "localhost:5432:*:me:@\n"),
        (".vault-token", "@\n"),
        ("config", "[http]\n\textraheader = AUTHORIZATION: bearer @\n"),
    ],
)
def test_the_secret_is_found_in_each_format(name, text):
    assert secrets_of_file(name, text.replace("@", WEAK, 1)) == {WEAK}


def test_code_with_a_key_in_it_gives_only_the_key():
    assert secrets_of_file("sign.py", f'token = new_token()\nKEY = """{PEM}"""\n') == set(BODY)


def test_ordinary_values_are_no_secrets():
    lines = """PORT=4000 NODE_ENV=development APP_NAME=my-shop-backend DB_PASSWORD=postgres API=http://localhost:3000/v1
        KEY_FILE=./keys/a.pem TOKEN=${OTHER} SECRET=changeme SESSION_COOKIE_NAME=shop_session SORT_KEY=created_at
        DB=postgres://postgres:postgres@localhost/shop JWT_ALGORITHM=HS256 TOKEN_TTL=3600s AUTH_URL=https://a.invalid/in"""
    assert secrets_of_file(".env", "\n".join(lines.split())) == set()


@pytest.mark.parametrize(
    "text",
    [
        PEM,
        json.dumps({"key": PEM}),
        PEM.replace("\n", " "),
        "".join(f"deploy/notes:{n}:{line}\r\n" for n, line in enumerate(PEM.split("\n"))),
        "".join(f'{n}\t    "{line}\\n" +\n' for n, line in enumerate(PEM.split("\n"))),
        PEM.partition("\n")[2],
        PEM.partition("-----END")[0],
    ],
    ids=["plain", "JSON", "one line", "grep", "source", "no start", "no end"],
)
def test_a_private_key_is_masked_in_any_dress(text):
    masked = Masks().masked(text)
    assert [line for line in BODY if line in masked] == []
    assert masked.count("\n") == text.count("\n")


def test_code_that_parses_keys_is_not_masked():
    code = 'START = "-----BEGIN PRIVATE KEY-----"\nparse_the_key\nEND = "-----END PRIVATE KEY-----"\n'
    assert Masks().masked(code) == code


@pytest.mark.parametrize("others", [0, 500])
def test_the_halves_of_a_value_at_a_cut_are_masked(others):
    masks = Masks([SECRET, *(f"other-{n}-value" for n in range(others))])
    note = "\n[... 5 bytes left out ...]\n"
    assert masks.masked(f"{SECRET} {SECRET[:12]}{note}{SECRET[14:]} b") == f"[secret] [secret]{note}[secret] b"


async def test_secrets_from_every_source_are_masked(shop):
    sh(shop.ws, f"{FIRST}; git remote add origin https://me:{SECRET}-remote@example.invalid/shop.git")
    (shop.ws / ".env").write_bytes(f"PORT=4000\r\nTOKEN={WEAK}\r\n".encode("utf-16"))
    shop.write("../user/.netrc", "machine a.invalid password at-home-4f9a1c77e2b0\n")
    shop.write("id_rsa", PEM)
    shop.env["GITHUB_TOKEN"] = "variable-4f9a1c77e2b0"
    told = await run(
        shop, read(".env"), read(".git/config"), "cat ~/.netrc; echo $GITHUB_TOKEN; sed -n 3p id_rsa", "cat .env"
    )
    assert "1\tPORT=4000\n2\tTOKEN=[secret]" in told[0]
    assert "https://me:[secret]@example.invalid" in told[1]
    assert "\n".join(WEAK) not in told[3]
    assert "password [secret]\n[secret]\n[secret]" in told[2]


async def test_a_secret_made_in_mid_run_is_masked_and_earlier_messages_stay(shop):
    shop.write("parts", f"{SECRET[::-1]}\n")
    shop.model.will(calls(shell("echo TOKEN=$(rev parts) | tee .env")), by_hand(shop, "mv .env old", "cat old"))
    told = await run(shop)
    first, last = (request["messages"] for request in shop.model.requests[-2:])
    assert SECRET not in heard(shop) + str(told)
    assert last[: len(first)] == first


async def test_a_new_owner_knows_a_secret_that_the_approved_command_removes(shop):
    shop.write(".env", f"TOKEN={SECRET}\n")
    async with shop.harness() as harness:
        status = await drafted(shop, harness, "cat .env; rm .env")
    shop.cli("approve", status.pending.id)
    assert "TOKEN=[secret]" in heard(shop)


async def test_a_placeholder_that_the_project_holds_is_not_masked(shop):
    shop.write("app.py", f"local-dev-secret example-key-1 {SECRET}\n")
    sh(shop.ws, FIRST)
    shop.write(".env.example", "API_KEY=example-key-1\n")
    shop.write(".env", f"SECRET=local-dev-secret\nAPI_KEY=example-key-1\nTOKEN={SECRET}\n")
    assert await run(shop, read("app.py")) == ["1\tlocal-dev-secret example-key-1 [secret]"]


async def test_a_mask_is_never_written_over_a_value_and_other_lines_can_be_edited(shop):
    shop.write(".env", f"TOKEN={SECRET}\nPORT=10\n")
    steps = write(".env", "TOKEN=[secret]\n"), edit(".env", "TOKEN=", "TOKEN=[secret]\n#"), edit(".env", "=10", "=30")
    async with shop.harness(approve="all") as harness:
        assert states((await drafted(shop, harness, *steps)).calls) == ["failed", "failed", "done"]
    assert shop.read(".env") == f"TOKEN={SECRET}\nPORT=30\n"
    assert SECRET not in heard(shop)


@pytest.mark.parametrize(("committed", "last"), [("", "failed"), ("MASK = '[secret]'", "done")])
async def test_a_mask_that_the_model_read_is_not_copied_unless_the_project_holds_that_text(shop, committed, last):
    shop.write("logs.py", committed)
    sh(shop.ws, FIRST)
    shop.write(".env", f"TOKEN={SECRET}\n")
    steps = write("before", "[secret]\n"), "cat .env", write("copy", "TOKEN=[secret]\n")
    async with shop.harness(approve="all") as harness:
        assert states((await drafted(shop, harness, *steps)).calls) == ["done", "done", last]


async def test_a_password_that_the_user_typed_into_a_tracked_file_is_masked(shop):
    shop.write(".env", "TEST_PASSWORD=only-for-tests\n")
    sh(shop.ws, f"{FIRST}; echo DB_PASSWORD={WEAK} >> .env")
    assert "TEST_PASSWORD=only-for-tests\nDB_PASSWORD=[secret]" in (await run(shop, "cat .env"))[0]


async def test_a_sub_agent_and_a_summary_get_masks_too(shop):
    shop.write(".env", f"TOKEN={SECRET}\n")
    shop.model.will(calls(call("sub_agent", task="look")), calls(shell("cat .env")), say("Seen."))
    shop.model.will(calls(shell("cat .env")), say("A long answer. " * 40), say("A summary."))
    async with shop.harness(approve="all") as harness:
        await harness.run("go", thread="t")
        await harness.compact("t")
    assert ["TOKEN=[secret]" in str(shop.model.requests[n]) for n in (2, 5)] == [True, True]
    assert SECRET not in str(shop.model.requests)


async def test_a_line_from_the_middle_of_a_key_under_an_ordinary_name_is_masked(shop):
    shop.write("deploy/server", PEM)
    assert (await run(shop, f"grep -rF {BODY[2][:6]} deploy"))[0].endswith("deploy/server:[secret]\n")


async def test_in_an_answer_typed_words_stay_and_an_attached_file_is_masked(shop):
    shop.write(".env", f"TOKEN={SECRET}\n")
    shop.model.will(calls(call("ask_user", question="Which?")), say("Done."))
    async with shop.harness() as harness:
        await harness.answer((await harness.run("go")).pending.id, f"use {SECRET}", attached=f"notes: {SECRET}")
    assert f"use {SECRET}" in heard(shop)
    assert "notes: [secret]" in heard(shop)


async def test_attached_text_is_masked_whatever_its_heading(shop):
    shop.write(".env", f"TOKEN={SECRET}\n")
    shop.model.will(say("Done."))
    async with shop.harness() as harness:
        await harness.run(f"use {SECRET}", attached=f"My notes: {SECRET}")
    assert f"use {SECRET}" in heard(shop)
    assert heard(shop).count(SECRET) == 1


async def test_the_file_tools_honour_hide_and_judge_settings_by_content(shop):
    shop.env["INTERLOCK_HIDE"] = "private"
    shop.write("private/notes", "needle\n")
    shop.write(".npmrc", "needle=true\n")
    shop.write("web/.npmrc", f"needle=true\n_authToken={SECRET}\n")
    async with shop.harness(approve="ask") as harness:
        status = await drafted(shop, harness, call("search", pattern="needle"), read(".npmrc"), read("private/notes"))
        found = await harness.result(status.calls[0].id)
    assert [line for line in found.split("\n") if "needle" in line] == [".npmrc:1: needle=true"]
    assert [one.args["path"] for one in status.pending.calls] == ["private/notes"]
