"""The arguments that a prefix rule does not admit: those that write a file, run another program or read a secret.

Options are judged by a table of common programs, and by the names that such options usually have. Paths are judged by
what they lead to now. What a program does with no argument at all is what the user allowed.
"""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..domain.secrets import holds_secrets
from ..workspace.paths import Bounds
from .command_parts import Word

WRAPPERS = frozenset(
    [
        "builtin",
        "busybox",
        "bunx",
        "chroot",
        "command",
        "doas",
        "env",
        "eval",
        "exec",
        "flock",
        "ionice",
        "nice",
        "nohup",
        "npx",
        "parallel",
        "pipx",
        "setsid",
        "ssh",
        "stdbuf",
        "strace",
        "su",
        "sudo",
        "taskset",
        "time",
        "timeout",
        "unshare",
        "uvx",
        "watch",
        "xargs",
    ]
)
"""Programs that run the command in their arguments."""
RUNNERS = frozenset(
    ["bundle", "conda", "docker", "hatch", "npm", "pdm", "pipenv", "pnpm", "podman", "poetry", "uv", "yarn"]
)
"""Programs that do so after `run` or `exec`."""
SHELLS = frozenset(["sh", "bash", "dash", "ksh", "zsh", "fish"])

_MOST_PATHS = 20_000
_NAMES_ONLY = frozenset(
    [
        "basename",
        "cd",
        "df",
        "dirname",
        "du",
        "echo",
        "false",
        "ls",
        "printf",
        "pwd",
        "realpath",
        "sleep",
        "test",
        "tr",
        "true",
        "which",
    ]
)
_TASKS = frozenset(["make", "gmake", "just", "rake", "mvn", "mvnw", "gradle", "gradlew"])
_SECRET_VARIABLE = re.compile(r"\$\{?\w*(?:KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|DATABASE_URL|DSN)", re.IGNORECASE)
_USUAL = re.compile(
    r"""(?:.*-)?(?:out|output|log|report|result|results|cache|target|build|dest|dump|save)-?
            (?:file|dir|directory|path|location|log)
      | (?:.*-)?(?:out|output|exec|command|cmd|program|shell|editor|pager|plugins?|loader|require|eval|hook)
      | dest|destination|write|fix|fix-only|in-?place|save|config|config-file|rcfile|import|junit-?xml""",
    re.VERBOSE,
)


class _Options(NamedTuple):
    letters: str = ""
    """Short options, which count anywhere in a cluster."""
    names: str = ""
    """Long options, which count when they are abbreviated too."""
    valued: str = ""
    """Harmless short options after which the rest of a cluster is a value."""
    words: str = ""
    """A pattern for any other argument."""


_PYTEST = _Options(
    "pco",
    "basetemp junitxml junit-xml log-file debug override-ini config-file rootdir confcutdir pdbcls pastebin html tx",
    "kmrWn",
    r"--cov-report=(?!term).*|(?:html|xml|json|lcov|annotate):.*|@.*",
)
_GO = "exec|toolexec|vettool|o|overlay|modfile|outputdir|trace|\\w*profile|\\w+flags|compiler|pkgdir|w"
_OPTIONS = {
    "git": _Options(
        names="output ext-diff textconv no-index exec exec-path upload-pack receive-pack open-files-in-pager extcmd"
        " config-env git-dir work-tree template output-directory untracked show-signature gpg-sign help",
        words=r"ext::.*",
    ),
    "git grep": _Options("O", valued="efABCm"),
    "git rebase": _Options("xis"),
    "git clone": _Options("uc"),
    "git archive": _Options("o"),
    "git format-patch": _Options("o"),
    "git difftool": _Options("xt"),
    "git branch": _Options("dDmMcCf", "delete move copy force edit-description"),
    "git bisect": _Options(words="run"),
    "git submodule": _Options(words="foreach"),
    "find": _Options(words=r"-(?:exec|execdir|ok|okdir|delete|fprint0?|fprintf|fls|files0-from)"),
    "fd": _Options("xX", "exec exec-batch", "etEd"),
    "rg": _Options("zL", "pre hostname-bin search-zip follow", "egtTABCm"),
    "sort": _Options("oT", "output compress-program temporary-directory files0-from", "kt"),
    "tree": _Options("oR"),
    "less": _Options("oO", "log-file", words=r"\+.*"),
    "file": _Options("C", "compile"),
    "date": _Options("s", "set", "dI"),
    "sed": _Options("if", "in-place file", "e"),
    "awk": _Options("fiEl", "file include load", "Fv", r"(?s).*(?:system|getline|ENVIRON|@|\||printf?\b.*>).*"),
    "jq": _Options(words=r"(?s).*(?:\$ENV|(?<![.\w])env\b).*"),
    "yq": _Options("is", "inplace split-exp"),
    "tar": _Options("IFxcruA", "to-command use-compress-program checkpoint-action info-script rsh-command extract"),
    "rsync": _Options("e", "rsh rsync-path"),
    "curl": _Options("oODcKT", "output remote-name dump-header cookie-jar config upload-file trace netrc", "HXdAu"),
    "make": _Options("fCEIt", "file makefile directory eval include-dir touch", "j"),
    "mvn": _Options("Dfsl", "define file settings"),
    "gradle": _Options("IDPbcp", "init-script build-file"),
    "npm": _Options(names="node-options prefix userconfig script-shell"),
    "cargo": _Options("Z", "manifest-path", "pjF"),
    "go": _Options(words=rf"--?(?:test\.)?(?:{_GO})(?:=.*)?"),
    "gh": _Options("w", "web"),
    "pytest": _PYTEST,
    "ruff": _Options("o", "add-noqa unsafe-fixes"),
    "mypy": _Options(names="python-executable install-types", words=r"--[\w-]+-report(?:=.*)?"),
    "pylint": _Options(names="init-hook load-plugins"),
    "pip": _Options(names="log python"),
    "eslint": _Options("ocf", "rulesdir parser"),
    "prettier": _Options("w"),
    "jest": _Options(
        "uc", valued="t", words=r"--(?:\w*[sS]etup\w*|\w*[rR]unner|reporters|transform|update\w*)(?:=.*)?"
    ),
    "vitest": _Options("uc", "update", "t"),
    "mocha": _Options("r", valued="gf"),
    "rspec": _Options("ro", valued="ef"),
    "rubocop": _Options("roaAx", "autocorrect autocorrect-all"),
    "ctest": _Options("SO", "script output-log build-and-test", "REjL"),
    "python": _Options("cm", valued="WX"),
    "node": _Options("epr", "print"),
    "perl": _Options("eEiM"),
    "ruby": _Options("eir"),
    **dict.fromkeys(SHELLS, _Options("cs")),
}
_SAME_AS = {"gawk": "awk", "gmake": "make", "mvnw": "mvn", "gradlew": "gradle", "pnpm": "npm", "yarn": "npm"}
# With `git` alone as the prefix: its own options, and the commands that set or start programs.
_GIT_ITSELF = re.compile(r"-[cCp].*|--paginate|config|difftool|mergetool|filter-branch|credential.*|hook|instaweb")
# sed can write and run from inside its script, so only scripts that plainly print, delete or substitute pass.
_SED_ADDRESS = r"(?:\d+|\$|/[^/\\\[]*/)"
_SED = re.compile(rf"(?:(?:{_SED_ADDRESS}(?:,\+?{_SED_ADDRESS})?)?(?:[pdq=]|s/[^/\\\[]*/[^/\\]*/[gpiI\d]*)(?:; ?|$))+")


def program(word: str) -> str:
    """`.venv/bin/python3.12` is `python`."""
    return re.sub(r"^(python|pip)[\d.]+$", r"\1", word.rpartition("/")[2])


def admits(prefix: Sequence[str], further: Sequence[Word], bounds: Bounds, folder: Path) -> bool:
    """Whether these arguments may follow a rule's words, in a command that runs in `folder`."""
    named = [program(word) for word in prefix if not word.startswith("-") and "=" not in word]
    if not further:
        return True
    if _names_no_program(named, prefix) or any(_SECRET_VARIABLE.search(word.text) for word in further if word.variable):
        return False
    if named[0] in _NAMES_ONLY:
        return True
    arguments: list[str] = []
    for word in further:
        if word.value is None and word.pattern is None:
            return False  # it could become any option or path
        arguments += [word.value] if word.value is not None else _expanded(word.pattern or "", folder)
    return len(arguments) <= _MOST_PATHS and not (
        _has_unsafe_option(named, arguments)
        or _has_unsafe_operand(named, [*prefix[1:], *arguments], arguments, folder)
        or any(_is_closed(path, bounds, folder, in_git="git" in named) for one in arguments for path in _paths(one))
        or _searches_a_secret(named, [*prefix[1:], *arguments], bounds, folder)
    )


def _names_no_program(named: Sequence[str], prefix: Sequence[str]) -> bool:
    *before, last = [name for name in named if not name[:1].isdigit()] or [""]
    runs = last in ("run", "exec") and bool(before) and before[-1] in RUNNERS
    is_script = runs and last == "run" and before[-1] in ("npm", "pnpm", "yarn")
    inline = last in ("python", *SHELLS) and prefix[-1] in ("-m", "-c")
    wraps = last in WRAPPERS and (not before or before[0] in WRAPPERS)
    return wraps or inline or (runs and not is_script)


def _expanded(pattern: str, folder: Path) -> list[str]:
    found = glob.iglob(os.path.expanduser(pattern), root_dir=folder)
    return list(islice(found, _MOST_PATHS + 1)) or [os.path.expanduser(pattern)]


def _has_unsafe_option(named: Sequence[str], arguments: Sequence[str]) -> bool:
    names = [_SAME_AS.get(name, name) for name in named]
    subcommand = next((word for word in (*named[1:], *arguments) if not word.startswith("-")), "")
    if names[-1] == "git" and any(map(_GIT_ITSELF.fullmatch, _up_to(subcommand, arguments))):
        return True
    if names[-1] in RUNNERS and subcommand in ("run", "exec", "dlx", "x") and names[-1] != "npm":
        return True
    if names[0] in ("python", "node", "perl", "ruby", *SHELLS) and names[1:]:
        names = names[1:]  # the rest belongs to the script or the module
    tables = [_OPTIONS[name] for name in (*names, f"{names[0]} {subcommand}") if name in _OPTIONS]
    for argument in arguments:
        name = argument[2:].partition("=")[0] if argument.startswith("--") else ""
        if _USUAL.fullmatch(re.sub(r"(?<=[a-z])(?=[A-Z])|_", "-", name).lower()) and not name.startswith("no-"):
            return True
        if argument.startswith("-o") and not tables and names[-1] not in ("grep", "egrep", "fgrep", "ps"):
            return True
        if any(_is_in(table, argument, name) for table in tables):
            return True
    return False


def _up_to(word: str, arguments: Sequence[str]) -> Sequence[str]:
    return arguments[: arguments.index(word) + 1] if word in arguments else arguments


def _is_in(table: _Options, argument: str, name: str) -> bool:
    if table.words and re.fullmatch(table.words, argument):
        return True
    if name:
        return name not in ("co", "text") and any(one.startswith(name) for one in table.names.split())
    cluster = re.match(rf"-([^-{table.valued}]*)", argument)
    return cluster is not None and not set(cluster[1]).isdisjoint(table.letters)


def _has_unsafe_operand(named: Sequence[str], words: Sequence[str], further: Sequence[str], folder: Path) -> bool:
    """For the programs whose plain operands are files to write, or things to run."""
    operands = [word for word in further if not word.startswith("-") and not word.isdigit()]
    if not _TASKS.isdisjoint(named):  # another target, or a variable that replaces a program
        return bool(operands) if named[-1] not in _TASKS else any("=" in word for word in operands)
    match named[0]:
        case "uniq" | "xxd":
            return sum(word == "-" or not (word.startswith("-") or word.isdigit()) for word in words) > 1
        case "tee":
            return bool(operands)
        case "sed":
            scripts = [word for word in words if not re.fullmatch(r"-[nErsuez]+|--quiet", word)]
            first_is_script = all(map(_SED.fullmatch, scripts[:1]))
            files_follow = all(_SED.fullmatch(word) or (folder / word).is_file() for word in scripts[1:])
            return not (first_is_script and files_follow)
        case _:
            return False


def _paths(argument: str) -> set[str]:
    """What may be a path in it: all of it, an option's value, or what follows `REVISION:` or `@`."""
    glued = [argument[start:] for start in range(2, 6)] if re.match(r"-\w{1,4}[./~]", argument) else []
    return {argument, *re.split(r"[=:@]", argument), *(one for one in glued if re.match(r"\.|~|/.", one))} - {""}


def _is_closed(path: str, bounds: Bounds, folder: Path, *, in_git: bool) -> bool:
    """A secret, git's own files, or a place outside the workspace. git can show a file that is no longer there."""
    if path == os.devnull or (path.startswith("//") and not os.path.lexists(path)):
        return False
    location = Path(os.path.realpath(folder / os.path.expanduser(path)))
    if not location.is_relative_to(bounds.root):
        return os.path.lexists(location) or (len(location.parts) > 2 and os.path.lexists(Path(*location.parts[:2])))
    inside = location.relative_to(bounds.root).as_posix()
    if ".git" in inside.split("/") or bounds.in_state(inside):
        return True
    if os.path.isfile(location):
        return holds_secrets(path) or bounds.is_secret(inside)
    if in_git and re.search(r"[*?\[]", path):
        return any(fnmatchcase(name, path.rpartition("/")[2]) for name in (".env", ".env.local", "id_rsa", "a.pem"))
    return in_git and " " not in path and not os.path.isdir(location) and holds_secrets(path)


def _searches_a_secret(named: Sequence[str], words: Sequence[str], bounds: Bounds, folder: Path) -> bool:
    """Whether a program that reads whole folders is given one that holds a secret, or too much to look through."""
    name, recursive = named[0], re.compile(r"-[^-]*[rRd].*|--(?:rec|der|dir).*")
    if name not in ("rg", "ag", "ack", "diff") and not (name.endswith("grep") and any(map(recursive.fullmatch, words))):
        return False
    given = [folder / word for word in words if not word.startswith("-")]
    named_paths = given if name == "diff" else [path for path in given[1:] if os.path.lexists(path)]
    tops = [path for path in named_paths or [folder] if os.path.isdir(path)]
    hidden = name not in ("rg", "ag") or any(
        re.fullmatch(r"--hidden|--unre.*|-[^-]*[u.].*|-g.*|--i?glob.*", w) for w in words
    )

    def values(option: str) -> list[str]:
        return [word.partition("=")[2] for word in words if word.startswith(f"--{option}=")]

    included, excluded, passed_over = values("include"), values("exclude"), values("exclude-dir")

    def files() -> Iterator[str]:
        for top in tops:
            for where, folders, names in os.walk(top, followlinks=False):
                folders[:] = [
                    one for one in folders if (hidden or one[0] != ".") and not _matches(one, [".git", *passed_over])
                ]
                yield from (f"{where}/{one}" for one in names if hidden or one[0] != ".")

    for count, path in enumerate(files()):
        file = path.rpartition("/")[2]
        read = (not included or excluded or _matches(file, included)) and not (
            not included and _matches(file, excluded)
        )
        if count >= _MOST_PATHS or (read and holds_secrets(os.path.relpath(os.path.realpath(path), bounds.root))):
            return True
    return False


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def secrets_among(words: Sequence[str | None], bounds: Bounds) -> list[str]:
    """The files that these words name and that usually hold secrets."""
    paths = {path for word in words if word and len(word) < 1000 for path in _paths(word)}
    return sorted(p for p in paths if holds_secrets(p) and os.path.isfile(bounds.root / os.path.expanduser(p)))
