import json
import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from git_rig import FIRST, sh

from interlock.domain.errors import UsageError
from interlock.tools.command_parts import UnclearError, parts
from interlock.tools.grants import grant_file
from interlock.tools.rules import DenyRules, Rule, Rules, suggestions


@pytest.fixture
def rules(tmp_path):
    return Rules(tmp_path / "home", tmp_path / "workspace")


@pytest.fixture
def usual(rules):
    for text in ("git status", "echo", "ls", "printf", "test"):
        rules.add(Rule(text, prefix=True))
    rules.add(Rule("npm test", prefix=False))
    return rules


@pytest.mark.parametrize(
    "command",
    [
        *("git status", "git  'status' -s\n", 'g"i"t st\\atus', "npm test", "ls *.py ~ $HOME", "echo 'a; rm b' é"),
        *("ls && npm test || echo no; ls | ls\nls &", "(ls; ls) 2>&1", "ls >/dev/null 2> /dev/null", "ls >&2"),
        *('echo "$(ls) $(git status)"', "ls <(echo a)", 'echo "${HOME}/x"', "printf '%s' a", "test -f a", "echo a#b"),
    ],
)
def test_a_command_whose_every_part_matches_is_allowed(usual, command):
    assert usual.allows(command)


@pytest.mark.parametrize(
    "command",
    [
        *("", " ", "git", "git statusx", "git -c a=b status", "npm test x", "npm test $X", "./ls", "git $X", "l?"),
        *("ls; rm a", "ls && rm a", "ls | rm a", "ls & rm a", "ls\nrm a", "(rm a)", "echo $(rm a)", "ls <(rm a)"),
        *('echo "$(rm a)"', "echo `ls`", "ls > a", "ls >> a", "ls &> a", "ls >& a", "ls < a", "> a", "ls >/dev/null2"),
        *("npm test >/dev/null x", "ls {a}>/dev/null", "ls <<E\na\nE", "ls <<< a", "A=1 ls", "A=1; ls", "export A=1"),
        *("ls() { echo; }", "echo ${x@P}", "echo ${x:=a}", "echo $((x))", "echo $[x]", "((ls))", "[[ -v a ]]"),
        *("ls \\\n a", "ls\rrm", "echo $'a'", "ls # a", "ls\u00a0a", "ls\0", "ls \ud800", "echo 'a", "time ls"),
        *("printf -v PATH a", "printf $X a", "test -v 'a[1]'", "echo {Z..a}", "if ls; then ls; fi", "echo $(< a)"),
        pytest.param("echo " + "a" * 20_000, id="long"),
        pytest.param("echo $(" * 1200 + "ls" + ")" * 1200, id="deep"),
    ],
)
def test_anything_else_asks(usual, command):
    assert not usual.allows(command)


def test_rules_are_kept_per_workspace_in_plain_spelling(rules, tmp_path):
    assert rules.add(Rule(' git  "status"', True)) == rules.add(Rule("git status", True)) == Rule("git status", True)
    assert Rules(tmp_path / "home", tmp_path / "workspace").list() == [Rule("git status", True)]
    assert not Rules(tmp_path / "home", tmp_path / "other").allows("git status")
    rules.remove("git 'status'")
    assert not rules.allows("git status")
    with pytest.raises(UsageError, match="no rule"):
        rules.remove("git status")


@pytest.mark.parametrize("text", ["", "a 'b", "a > b", "a && b", "ls *", "a $B", "A=1", "a $(b)"])
def test_a_rule_that_could_never_match_is_refused(rules, text):
    with pytest.raises(UsageError, match="cannot be a rule"):
        rules.add(Rule(text, True))
    assert rules.list() == []


@pytest.mark.parametrize(
    "damage",
    [
        *(b"", b"\xff", b"[]", b'{"version": 1, "rules": [{"text": "", "prefix": true}]}'),
        b'{"version": 2, "rules": [{"text": "ls", "prefix": true}]}',
    ],
)
def test_a_damaged_file_allows_nothing_and_is_not_overwritten(usual, tmp_path, damage):
    (path,) = (tmp_path / "home").rglob("*.json")
    path.write_bytes(damage)
    assert not usual.allows("ls")
    for action in (usual.list, lambda: usual.add(Rule("ls", True))):
        with pytest.raises(UsageError, match="cannot be read"):
            action()
    assert path.read_bytes() == damage


def test_rules_added_at_once_are_all_kept(rules):
    with ThreadPoolExecutor(8) as pool:
        added = set(pool.map(lambda n: rules.add(Rule(f"make t{n}", False)), range(24)))
    assert set(rules.list()) == added


@pytest.mark.parametrize(
    ("command", "labels"),
    [
        ("git status -s", ["git status -s", "git status ..."]),
        ("cd web && npm run lint 2>&1", ["cd web, npm run lint", "cd web, npm run lint ..."]),
        (".venv/bin/pytest -q", [".venv/bin/pytest -q", ".venv/bin/pytest ..."]),
        ("ls *.py", ["ls ..."]),
        *(
            (c, [c])
            for c in ("bash a", "python -c pass", "env ls", "sudo ls", "xargs ls", "rm a", "git push", "find .")
        ),
        *((c, []) for c in ("ls > a", "rm *", "rm $(ls)")),
        ("A=1 ls", ["A=1 ls", "A=1 ls ..."]),
        ("git show --output=x", ["git show --output=x"]),
    ],
)
def test_each_suggestion_is_narrow_and_allows_the_command(tmp_path, command, labels):
    assert [label for label, _ in suggestions(command)] == labels
    for index, (_, offered) in enumerate(suggestions(command)):
        rules = Rules(tmp_path / str(index), tmp_path)
        assert tuple(map(rules.add, offered)) == offered
        assert rules.allows(command)


@pytest.fixture
def project(tmp_path, monkeypatch):
    root = tmp_path / "workspace"
    for name in (".env", "src/a.py", "src/b.py", "keys/server.pem", "notes.txt", ".git/config", "../diary.txt"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x\n")
    (root / "innocent").symlink_to(".env")
    (root / "out").symlink_to(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("CDPATH", raising=False)
    return root


# A prefix, the arguments that it admits, and those that it does not.
PREFIXES = [
    ("git show", "HEAD~2 --stat | HEAD:src/a.py | -p --text", "--output=x | --output x | --ext-diff | HEAD:.env | $X"),
    ("git log", "--oneline -5 a..b | -- '*.py' | --format=%h:%s", "--outp=x | -p -- gone/.env | -p '.e*' | -L1,2:.env"),
    ("git diff", "--cached -- src | -U0 -w", "--no-index a b | ../diary.txt notes.txt | $(echo --output=x)"),
    ("git commit", "-am 'Ignore .env' | -m 'see https://example.org/a'", "-F .env"),
    (
        "git",
        "status | log -p | grep -c x",
        "-c core.pager=x log | config a b | grep -Ox y | rebase -x y | bisect run y",
    ),
    ("cat", "notes.txt src/*.py | missing | /dev/null", ".env | .e* | innocent | keys/* | ~/diary.txt | out/diary.txt"),
    ("head", "-n5 src/a.py", "src/../.env | /proc/self/environ | .git/config | .[^a]nv"),
    (
        "grep",
        "-rn secret src | -o x notes.txt | -r x . --include=*.py",
        "-r x . | -rn x | x .env | -f.env x | -R x keys",
    ),
    ("rg", "x src", "x | --pre y x src | --hidden x"),
    ("find", ". -name '*.py' -o -type d", ". -delete | . -exec rm x + | . -fprint x"),
    ("sort", "-k2 -r notes.txt", "-o x notes.txt | -rox | --compress-program=y"),
    ("uniq", "-c notes.txt", "notes.txt x"),
    ("sed", "-n 1,5p notes.txt | s/a/b/g notes.txt", "-i s/a/b/ notes.txt | 'w x' | 1e | s/a/b/e | -e p -e 'w x'"),
    ("awk", "'{print $1}' notes.txt", """'BEGIN{system("y")}' | '{print > "x"}'"""),
    ("make test", "-j4 | -j 4", "install | SHELL=y | -f x | --eval=y"),
    ("python -m pytest", "-xq src/a.py::t -k copy | --co", "-p y | --basetemp=x | --junitxml x | -o a=b"),
    ("uv run ruff check", "src --output-format concise", "--fix | --output-file=x | --config x"),
    ("go test", "./... -run X", "-exec y | -coverprofile=x"),
    ("npm test", "-- --silent", "--script-shell=y"),
    ("touch", "new", "../new | .git/hooks/pre-commit"),
    ("echo", "$HOME .env", '$AWS_SECRET_ACCESS_KEY | "${GITHUB_TOKEN}"'),
    ("python", "src/a.py", "-c pass | -m pip"),
    ("mytool", "--verbose a", "--outFile=x | -o x | --exec y"),
    *((wrapper, "", "rm x") for wrapper in ("env", "xargs", "timeout 5", "uv run", "sudo", "bash -c")),
]


@pytest.mark.parametrize(("prefix", "admitted", "refused"), PREFIXES, ids=[row[0] for row in PREFIXES])
def test_a_prefix_admits_no_argument_that_writes_runs_or_reads_a_secret(rules, project, prefix, admitted, refused):
    rules.add(Rule(prefix, prefix=True))
    rules.add(Rule("echo", prefix=True))
    assert [more for more in admitted.split(" | ") if not rules.allows(f"{prefix} {more}")] == []
    assert [more for more in refused.split(" | ") if rules.allows(f"{prefix} {more}")] == []


def test_what_a_prefix_does_not_admit_can_be_allowed_exactly(rules, project):
    rules.add(Rule("git show --output=x", prefix=False))
    assert rules.allows("git show --output=x")


def test_a_leading_cd_needs_no_rule_while_it_stays_in_the_workspace(rules, project):
    rules.add(Rule("cat", prefix=True))
    inside = (f"'{project}'", "src", ".", "~/workspace/src")
    assert [place for place in inside if not rules.allows(f"cd {place} && cat a.py")] == []
    outside = ("..", "/", "out", "out/workspace/../..", "", "-", "$X", ".git", "missing")
    assert [place for place in outside if rules.allows(f"cd {place} && cat a.py")] == []
    assert not rules.allows("cd keys && cat server.pem")
    assert not rules.allows("cd src && rm a.py")
    assert [label for label, _ in suggestions(f"cd '{project}' && rm a", project)] == ["rm a"]


def test_a_command_with_a_variable_is_allowed_exactly_as_it_is_written(rules):
    for text in ("MODE='fast' ls", 'cat "$NOTES"', "PATH=$HOME/bin:$PATH make"):
        rules.add(Rule(text, prefix=False))
    assert rules.allows('MODE=fast ls && cat "$NOTES"; PATH=$HOME/bin:$PATH make')
    others = ("ls", "MODE=slow ls", "MODE=fast ls x", "MODE=fast A=1 ls", "cat '$NOTES'", 'NOTES=.env cat "$NOTES"')
    assert [one for one in (*others, "MODE=$(rm a) ls", 'NOTES=x; cat "$NOTES"') if rules.allows(one)] == []


@pytest.fixture
def denied(tmp_path):
    rules = DenyRules(tmp_path / "home", tmp_path / "workspace")
    for text in ("git push", "rm -rf", "curl"):
        rules.add(Rule(text, prefix=True))
    rules.add(Rule("make", prefix=False))
    return rules


def test_a_deny_rule_finds_its_command_however_it_is_written(denied):
    spellings = [
        *("git push", "git push -f origin", "/usr/bin/git 'pu'sh", "git -C app push", "ls && git push > log", "make"),
        *("A=1 git push", "env A=1 git push", "sudo -u me timeout 5 git push", "echo $(git push)", "echo `curl x`"),
        *("for a in b; do git push; done", "f() { curl x; }; f", "bash -lc 'cd x; git push'", "eval git push"),
        *(
            "sh <<E\ngit push\nE",
            "echo git push | sh",
            "sh <<< 'git push'",
            "git \\\npush",
            "git >log push",
            "\\curl x",
        ),
        *("rm -fr x", "rm x -r --force", "find . -exec rm -rf {} +", "ls | xargs rm -Rf", "git $X", "$GIT push"),
        *(
            "git push; if (",
            "time git push",
            "uv run curl x",
            "! git push",
            'sh -c "$X"',
            "git {push,-f}",
            "sh -c make",
        ),
    ]
    assert [one for one in spellings if not denied.refusal(one)] == []


def test_a_deny_rule_leaves_other_commands_alone(denied):
    others = [
        *("git status", "git stash push", "git commit -m 'git push'", "git add $F", "echo git push", "grep curl a"),
        *("rm x", "rm -f x", "make test", "cat > a <<E\ngit push\nE", "sh check.sh", '"$VENV/bin/pytest" -q', "ls *"),
        *("[ -f a ] && ls", "find . -name *.py", "python a.py $X", "timeout 5 pytest $X", "echo '$(curl x)'", ""),
    ]
    assert [one for one in others if denied.refusal(one)] == []


def test_a_deny_rule_finds_its_command_in_the_arguments_and_input_of_any_program(denied):
    spellings = [
        *(
            "bash -euo pipefail <<EOF\ngit push\nEOF",
            "bash -euo pipefail <<'E'\n$G push\nE",
            "cat <<E | sh\ngit push\nE",
        ),
        *("git submodule foreach git push", "git submodule foreach 'git push'", "git rebase -x 'git push' main"),
        *(
            "git rebase --exec='git push' main",
            "git rebase -x'git push'",
            "git bisect run git push",
            "ssh test git push",
        ),
        *("direnv exec . git push", "unheard-of --run 'cd a && git push'", "git -c alias.p='!git push' status"),
        *("ssh host <<E\ngit push\nE", "echo git push | at now", "source <(echo git push)", "sudo -u man git push"),
        *("alias p='git push'", "trap 'git push' EXIT", 'su me -c "$X y"', "bash -s a <<E\n$X\nE", "x " + "git " * 300),
        *('git commit -m "$(git push)"', "grep a b && mise x -- git push", "watch -n 1 'git  push'"),
        *("echo push | xargs git", "parallel git ::: push", "git -c alias.p=push p", "/usr/lib/git-core/git-push"),
        *("GIT_SEQUENCE_EDITOR='git push' git rebase -i main", "export EDITOR=curl", "git --attr-source HEAD push"),
    ]
    assert [one for one in spellings if not denied.refusal(one)] == []


def test_a_deny_rule_leaves_a_mention_and_other_programs_text_alone(denied):
    others = [
        *('grep "git push" README.md', "git log --grep 'git push'", "git -C . commit -am 'Do not git push'"),
        *("git commit -F - <<E\ngit push\nE", "git commit -m \"$(cat <<'E'\ngit push\nE\n)\"", "git rm -rf a"),
        *("gh pr create --body 'then git push'", "ls | xargs grep 'git push'", "echo git push | tee a", "which curl"),
        *(
            "awk '{print $1}' a",
            "python -c 'print(x[0] * 2)'",
            "pytest && cat > a <<E\ngit push\nE",
            "sed 's/a b/$c/' a",
        ),
        *('bash -o pipefail a.sh; echo "$A"', 'pytest "$(git rev-parse HEAD)"', "git rebase -x 'git status' main"),
        *("ls | xargs git add", "git -c alias.p=push status", "NOTE='git push' pytest", "GIT_EDITOR=true git commit"),
    ]
    assert [one for one in others if denied.refusal(one)] == []


@pytest.mark.parametrize("rule", ["git commit --no-verify", "git commit -n"])
def test_a_denied_option_is_found_in_its_short_form_a_cluster_and_an_abbreviation(denied, rule):
    denied.add(Rule(rule, prefix=True))
    spellings = ["-n", "-qn", "-nm1", "-anm x", "--no-verify", "--no-veri"]
    others = ["-mno", "-uno", "--no-edit", "-qam x", '-m "$TEXT"']
    assert [one for one in (*spellings, *others) if denied.refusal(f"git -C . commit {one}")] == spellings


@pytest.mark.parametrize(("one", "other"), [("\xe9", "e\u0301"), ("e\u0301", "\xe9")])
def test_a_deny_rule_finds_a_name_in_another_unicode_form(denied, one, other):
    denied.add(Rule(f"./d{one}ploy caf{one}", prefix=True))
    assert denied.refusal(f"direnv exec . sh -c './d{other}ploy caf{other}'")


@pytest.fixture
def holds_in(tmp_path):
    """The folders in which a kind of rule file lists any rule."""
    sh(
        tmp_path,
        f"mkdir -p main/sub main/inner apart; cd main; {FIRST}; git worktree add -q ../linked; mkdir ../linked/sub",
    )
    sh(tmp_path, "git init -q main/inner; git init -q apart")
    folders = ("main", "main/sub", "main/inner", "linked", "linked/sub", "apart")
    return lambda kind: " ".join(name for name in folders if kind(tmp_path / "home", tmp_path / name).list())


@pytest.mark.parametrize(
    ("kind", "made_in", "expected"),
    [
        (DenyRules, "main", "main main/sub main/inner linked linked/sub"),
        (DenyRules, "linked/sub", "main main/sub main/inner linked linked/sub"),
        (Rules, "main", "main main/sub linked linked/sub"),
        (Rules, "linked", "main main/sub linked linked/sub"),
        (Rules, "main/sub", "main/sub"),
    ],
)
def test_a_rule_belongs_to_its_repository(tmp_path, holds_in, kind, made_in, expected):
    kind(tmp_path / "home", tmp_path / made_in).add(Rule("make", prefix=True))
    assert holds_in(kind) == expected
    kind(tmp_path / "home", tmp_path / "main/sub").remove("make")
    assert holds_in(kind) == ""


def test_a_deny_rule_that_a_release_stored_for_a_subfolder_holds_in_the_repository(tmp_path, holds_in):
    path = grant_file(tmp_path / "home", "denials", folder := tmp_path / "main/sub")
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"version": 1, "workspace": str(folder), "rules": [{"text": "make", "prefix": True}]}))
    assert holds_in(DenyRules) == "main main/sub main/inner linked linked/sub"


def test_a_deny_rule_that_was_pasted_into_its_file_with_a_no_break_space_is_not_ignored(denied, tmp_path):
    (path,) = (tmp_path / "home").rglob("*.json")
    path.write_text(path.read_text().replace("git push", "git\xa0push"), encoding="utf-8")
    assert "invisible character" in denied.refusal("git push")


def test_damaged_deny_rules_let_no_command_run(denied, tmp_path):
    (path,) = (tmp_path / "home").rglob("*.json")
    path.write_text("{")
    assert str(path) in denied.refusal("ls")


def test_importing_and_having_no_rules_loads_nothing_slow(tmp_path):
    code = (
        "import sys, pathlib, interlock.tools.mcp.config, interlock.tools.skills, interlock.tools.rules as r\n"
        "assert not r.Rules(pathlib.Path('h'), pathlib.Path('w')).allows('ls')\n"
        "assert not {'pydantic', 'mcp', 'tree_sitter', 'yaml'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=False).returncode == 0


WORDS = ["a", "b", "-x", "2", "'a b'", '"a; b"', "a\\ b", '"\\$a"', "$V", '"${V}"', "''", "é", "a=b", "{}", '"a\nb"']
NOISE = [
    *" \t\n;&|()<>'\"\\$#{}!*?[]=~,-@%:`\r2a",
    *("$(", "<(", "&&", ">&2", ">/dev/null", "\\\n", "$'", "${", "..", "\\ ", "\n\\", "((", "))", " b ", "<<", "\\\t"),
]
# With no PATH, every command lands in this handler. Each writes a file of its own, since a pipeline's run at once.
RECORDER = """command_not_found_handle() { printf '%s\\0' "$@" > "$LOG/$BASHPID"; }; PATH=/nonexistent; eval "$1" """


def generated(chance, depth=0):
    words = [chance.choice(["aa", "bb", "'cc'", "A=1 aa", 'B="$V" bb']), *chance.choices(WORDS, k=chance.randrange(3))]
    if depth < 2 and chance.random() < 0.3:
        words.append(chance.choice(["$({})", '"a $({})"', "<({})"]).format(generated(chance, depth + 1)))
    text = " ".join(words) + chance.choice(["", "", "", " 2>&1", " >/dev/null"])
    if depth < 2 and chance.random() < 0.4:
        text += chance.choice(["; ", " && ", " | ", "\n", " & ", "||"]) + generated(chance, depth + 1)
    return f"({text})" if chance.random() < 0.1 else text


def explains(part, ran):
    known = part[: part.index(None)] if None in part else part
    return (ran[: len(known)] if None in part else ran) == known


@pytest.mark.system
def test_bash_runs_nothing_but_the_parts_that_were_found(tmp_path):
    chance, bash, log, folder = random.Random(4), shutil.which("bash"), tmp_path / "log", tmp_path / "folder"
    log.mkdir()
    folder.mkdir()
    accepted = seen = 0
    while accepted < int(os.environ.get("INTERLOCK_TEST_COMMANDS", "500")):
        command = generated(chance)
        for _ in range(chance.randrange(1, 4)):
            at = chance.randrange(len(command) + 1)
            command = command[:at] + chance.choice(NOISE) + command[at + chance.randrange(2) :]
        try:
            found = parts(command)
        except UnclearError:
            continue
        accepted += 1
        # The extra pipe closes only when every process that bash started has gone.
        argv = [bash, "--norc", "-c", f"exec 9>&1; {RECORDER}", "bash", command]
        env = {"LOG": str(log), "V": "v w", "HOME": str(folder)}
        subprocess.run(argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        for record in log.iterdir():
            ran = tuple(os.fsdecode(record.read_bytes()).split("\0")[:-1])
            assert any(explains(part, ran) for part in found), (command, ran, found)
            record.unlink()
            seen += 1
        assert not list(folder.iterdir()), command
    assert seen > accepted
