"""Finds a denied command anywhere in a bash command.

An allow rule needs to be sure of all that a command runs. A deny rule needs the opposite, so this reads any syntax, and
assumes that a program may run whatever stands among its arguments or in its input. Only the programs that are known
to treat those as text are exempt. A word that bash would expand counts as whatever the rule looks for.
"""

import re
import shlex
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from .command_parts import Part, syntax_tree
from .prefix_limits import SHELLS, WRAPPERS, program

if TYPE_CHECKING:
    from tree_sitter import Node

_DEPTH = 6
_MOST_CANDIDATES = 200
"""A command with more words than this that name a denied program is refused without looking further."""
_RUNS_NOTHING = re.compile(
    r"""echo|printf|cat|head|tail|tee|wc|cut|tr|sort|uniq|diff|[ef]?grep|rg|ag|jq|man|which|type|test|ls|cd|stat|file
      | mkdir|rmdir|touch|cp|mv|rm|ln|chmod|du | gh\ (?:pr|issue|release)
      | git\ (?:add|blame|branch|checkout|commit|diff|grep|log|merge|mv|notes)
      | git\ (?:restore|rm|show|stash|status|switch|tag)""",
    re.VERBOSE,
)
_TAKE_A_PLACE = ("ssh", "su", "flock", "chroot")
"""The wrappers whose command comes after one operand."""
_FEEDERS = frozenset({"xargs", "parallel"})
_NAMES_A_COMMAND = re.compile(r"\w*(?:EDITOR|VISUAL|PAGER|COMMAND|CMD|ASKPASS|DIFF|SSH|BROWSER)=")
_GIT_OPTIONS_WITH_VALUES = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source")
_EXPANSIONS = re.compile(r"""'[^']*'|\\.|("(?:[^"\\$`]|\\.)*")|([$`*?\[]|\{.*(?:,|\.\.))""", re.DOTALL)
_OPTION_NAME = re.compile(r"^(?:[\w.-]+=!?|-\w(?=\S))")
_SAME_OPTION = {"--force": "-f", "--recursive": "-r", "-R": "-r"}
_SAME_IN_COMMIT = {"--no-verify": "-n", "--all": "-a", "--message": "-m"}
_CLUSTER = re.compile(r"-([A-Za-z]+)")
_CLUSTER_IN_COMMIT = re.compile(r"-([^-mFCctuS]*[mFCctuS]?)")
"""What follows one of these letters is its value."""


class _Command(NamedTuple):
    written: list[str]
    has_input: bool


def commands_in(text: str, programs: Collection[str], *, is_code: bool = True, depth: int = 0) -> Iterator[Part]:
    """Each command that may run one of the `programs`, from its name on. None is a word that bash would expand.

    Unless the text `is_code` for certain, it may be anything, so only a name that is written out counts.
    """
    text, names = text.replace("\\\n", ""), {_name(one) for one in programs}
    if not (is_code or any(name in _normal(re.sub(r"""['"\\]""", "", text)) for name in names)):
        return
    if depth > _DEPTH:
        yield (None, None)
        return
    found, inputs, assigned = _parsed(text)
    for value in assigned:  # as in `GIT_EDITOR=...`
        yield from commands_in(value, names, is_code=False, depth=depth + 1)
    input_may_run = input_is_code = False
    for written, has_input in found:
        words = _words(written)
        positions, only_text = _positions(words)
        input_may_run |= has_input and not only_text
        candidates, shell, after_c = 0, False, False
        for at, is_name in enumerate(positions):
            word = words[at] or _value(written[at].strip('"').rpartition("/")[2])
            name, rest = word and _name(word), tuple[str, ...]()
            if is_name and name and name not in names and name.startswith("git-"):
                name, rest = "git", (name.removeprefix("git-"),)
            if name in names or (name is None and is_name and is_code):
                candidates += 1
                if candidates > _MOST_CANDIDATES:
                    yield (None, None)
                else:
                    yield (name, *_as_run(name, (*rest, *words[at + 1 :]), is_fed=not _FEEDERS.isdisjoint(words[:at])))
            inner = _unquoted(written[at])
            if at and (after_c or re.search(r"[\s;&|]", inner)):
                value = _OPTION_NAME.sub("", inner)  # as in `--exec=...`
                sure = is_code and (after_c or (is_name and value == inner))
                yield from commands_in(inner if sure else value, names, is_code=sure, depth=depth + 1)
            if name in SHELLS and not shell:
                shell = True
                input_is_code |= is_code and (is_name or has_input) and _reads_its_input(written[at + 1 :])
            after_c |= shell and bool(re.fullmatch(r"-\w*c\w*", inner))
    if input_may_run or input_is_code:
        inputs += [" ".join(map(_unquoted, one.written[1:])) for one in found if one.written[0] in ("echo", "printf")]
        for inner in inputs:
            yield from commands_in(inner.replace("\\n", "\n"), names, is_code=input_is_code, depth=depth + 1)


def _as_run(name: str | None, given: Part, *, is_fed: bool) -> Part:
    """Git's arguments with the subcommand that an alias among them, or a program such as `xargs`, gives it."""
    if name != "git":
        return given
    at = _subcommand((name, *given), 0) - 1
    if given[at : at + 1] in ((), ("{}",), (":::",)):
        return (*given[:at], None) if is_fed else given
    alias = f"alias.{given[at]}="
    meant = next((word.removeprefix(alias) for word in given[:at] if word and word.startswith(alias)), None)
    return (*meant.split(), *given[at + 1 :]) if meant else given


def _parsed(text: str) -> tuple[list[_Command], list[str], list[str]]:
    """The simple commands, the text of each here-document, and the values of variables that may name a command."""
    root = syntax_tree(text.encode(errors="replace"))
    nodes: list[tuple[Node, bool, Node | None]] = [(root, False, None)]
    found, inputs, assigned = list[_Command](), list[str](), list[str]()
    while nodes:
        node, has_input, statement = nodes.pop()
        children, redirected = node.children, node if node.type == "redirected_statement" else None
        has_input |= any(one.type.startswith(("heredoc_redirect", "herestring", "process_sub")) for one in children)
        for index, child in enumerate(children):
            inherits = has_input and (node.type != "list" or index == len(children) - 1)
            nodes.append((child, inherits or (node.type == "pipeline" and index > 0), redirected))
        if node.type == "command" and (name := node.child_by_field_name("name")):
            words = (name, *node.children_by_field_name("argument"), *_after_redirects(statement))
            found.append(_Command([*map(_text, words)], has_input))
        elif node.type in ("heredoc_body", "herestring_redirect"):
            inputs.append(_text(node) if node.type == "heredoc_body" else _unquoted(_text(node).lstrip("<")))
        elif node.type == "variable_assignment" and (named := _NAMES_A_COMMAND.match(_text(node))):
            assigned.append(_unquoted(_text(node)[named.end() :]))
    if root.has_error:
        found += [_Command(words, False) for piece in re.split(r"[;&|\n()`]", text) if (words := piece.split())]
    return found, inputs, assigned


def _words(written: Sequence[str]) -> Part:
    """A commit's quoted message is left empty, since it cannot become an option, whatever it expands to."""
    commits = written[0] == "git" and "commit" in written

    def is_message(at: int) -> bool:
        if not (commits and re.fullmatch(r"-[aqs]*m", written[at - 1])):
            return False
        return syntax_tree(f": {written[at]}".encode(errors="replace")).children[0].children[-1].type == "string"

    return tuple(value if (value := _value(word)) or not is_message(at) else "" for at, word in enumerate(written))


def _positions(words: Part) -> tuple[list[bool], bool]:
    """For each word that may start a command, whether only wrappers and their options come before it.

    The list ends early at a program whose arguments are only text, and the second value says so.
    """
    positions, is_name, before = list[bool](), True, ""
    for at, word in enumerate(words):
        positions.append(is_name)
        name = program(word or "")
        if is_name and not before.startswith("-") and before not in _TAKE_A_PLACE:
            if _RUNS_NOTHING.fullmatch(name):
                return positions, True
            command = _subcommand(words, at) if name in ("git", "gh") else len(words)
            if command < len(words) and _RUNS_NOTHING.fullmatch(f"{name} {words[command]}"):
                return positions + [False] * (command - at - 1), True
        wraps = name in WRAPPERS or name in ("trap", "coproc") or before in _TAKE_A_PLACE
        is_name = is_name and word is not None and (wraps or bool(re.match(r"[-\d]|\w+=", word)))
        before = word if word and word.startswith("-") else name
    return positions, False


def _reads_its_input(arguments: Sequence[str]) -> bool:
    """Whether a shell with these arguments is given no script."""
    rest = re.sub(r"(?<!\S)(?:[-+]\w*[oO] \S+|[-+]\S*|/dev/stdin)", "", " ".join(arguments))
    return "-s" in arguments or not rest.strip()


def _normal(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _name(word: str) -> str:
    return program(_normal(word))


def _after_redirects(statement: "Node | None") -> "list[Node]":
    """In `git >log push`, tree-sitter gives `push` to the redirect."""
    redirects = statement.children_by_field_name("redirect") if statement else []
    return [word for redirect in redirects for word in redirect.children_by_field_name("destination")[1:]]


def _text(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")


def _unquoted(word: str) -> str:
    try:
        return " ".join(shlex.split(word))
    except ValueError:
        return word.strip("'\"")


def _value(word: str) -> str | None:
    return None if word != "[" and any(found[2] for found in _EXPANSIONS.finditer(word)) else _unquoted(word)


def covers(rule: Sequence[str], command: Part, *, prefix: bool) -> bool:
    """A prefix's options and operands may stand anywhere among the command's, and `-rf` is `-f -r`."""
    name, (its_name, *given) = _name(rule[0]), command
    if its_name not in (None, name):
        return False
    if its_name is None and not given:
        return True  # it may hold a whole command
    meant, used = ((*words, "")[_subcommand(words, 0)] if name == "git" else "" for words in (rule, command))
    if meant and used not in (None, meant):
        return False  # `git push` covers `git -C app push`, and not `git stash push`
    wanted, found = (_terms(words, rule, in_commit=used == "commit") for words in (rule[1:], given))
    if None in given:
        return its_name is not None or not wanted or not wanted.isdisjoint(found)
    return wanted <= found if prefix else wanted == found


def _terms(words: Sequence[str | None], rule: Sequence[str], *, in_commit: bool) -> set[str]:
    """The words in one spelling. A long option may be an abbreviation of one in the rule."""
    same = _SAME_OPTION | _SAME_IN_COMMIT if in_commit else _SAME_OPTION
    long = [one.partition("=")[0] for one in (*same, *rule) if one.startswith("--")]
    terms: set[str] = set()
    for word in map(_normal, filter(None, words)):
        split = [word]
        if word.startswith("--") and word != "--":
            option, equals, value = word.partition("=")
            full = [option] if option in long else [one for one in long if one.startswith(option)] or [option]
            split = [*full, *(f"{one}={value}" for one in full if equals)]
        elif cluster := _CLUSTER_IN_COMMIT.match(word) if in_commit else _CLUSTER.fullmatch(word):
            split = [f"-{letter}" for letter in cluster[1]] or split
        terms.update(same.get(one, one.removeprefix("./").rstrip("/") or one) for one in split)
    return terms


def _subcommand(words: Sequence[str | None], start: int) -> int:
    """Where the subcommand of the git at `start` stands, or the number of words if it has none."""
    at = start + 1
    while at < len(words) and (word := words[at]) and word.startswith("-"):
        at += 2 if word in _GIT_OPTIONS_WITH_VALUES else 1
    return min(at, len(words))
