"""Tells from a command's text what it is for. This orders what a person reads, and never allows anything."""

import re
import shlex

from .command_parts import UnclearError, parts

_LOOKS = re.compile(
    r"""( ls | cat | head | tail | wc | pwd | cd | echo | tree | stat | file | du | which | sort | uniq | cut | nl
        | (rg|grep)(?!.*\ (-\w*q|--quiet)) | find(?!.*\ -(exec|ok|delete)) | sed\ -n
        | git\ (status|diff|log|show|branch|ls-files|grep|blame|rev-parse)(?!.*\ --(check|exit-code|quiet))
        | \S+\ --version )(\ |$)""",
    re.VERBOSE,
)
_ANSWERED_SEARCH = re.compile(r"\b(grep|rg) -\w*q\w*(?=[^;|\n]{0,500}\|\| *echo\b)")
"""A quiet search is an assertion, unless the command goes on to print that it found nothing."""
_TESTS = re.compile(
    r"""\b( pytest | unittest | tox | nox | vitest | jest | mocha | rspec | phpunit | ctest | node\ --test
          | (make|just|cargo|go|mix|dotnet|swift|deno|mvn|mvnw|gradle|gradlew|rake|bazel)\ (test|check|verify)
          | (npm|pnpm|yarn|bun)\ (run\ )?(test|check) )(?![\w./]) | (^|sh\ |\./)[\w./-]*(test|check)s?(\.sh)?(\ |$)""",
    re.VERBOSE,
)
_FILTERS = re.compile(r"(\s*2>&1)?(\s*\|&?\s*(tail|head|cat)\b[\w\s-]*)*\s*$")
_PIPE = re.compile(r"(?<!\|)\|(?!\|)")
_INNER_SHELL = re.compile(r"\b(?:ba|da|z)?sh\s+(?:-\w+\s+)*-\w*c\s")
_LONGEST = 2000


def only_looks(command: str) -> bool:
    try:
        asked = _ANSWERED_SEARCH.sub(r"\1", command)
        found = parts(re.sub(r"2>(&1|/dev/null)", "", asked))
    except UnclearError:
        return False
    return all(_LOOKS.match(" ".join(word or "?" for word in part)) for part in found)


def test_command(command: str) -> str | None:
    """The command without what only shortens its output, if it runs tests and would do as a required check."""
    if len(command) > 200 or only_looks(command):
        return None
    bare = _FILTERS.sub("", command).strip()
    return bare if _TESTS.search(bare) and not re.search(r"[|;<>\n]|\b(install|add)\b", bare) else None


def pipes_in_another_shell(command: str) -> bool:
    """Whether it has something like `sh -c 'make test | tail'`."""
    for found in _INNER_SHELL.finditer(command[: 10 * _LONGEST]):
        words = shlex.shlex(command[found.end() : found.end() + _LONGEST], posix=True, punctuation_chars=True)
        try:
            script = words.get_token() or ""
        except ValueError:
            return True
        if _PIPE.search(script) and "pipefail" not in script:
            return True
    return False
