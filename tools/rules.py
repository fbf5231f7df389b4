"""The commands that the user always allows in a repository, and those that never run there."""

import json
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..domain.errors import UsageError
from ..workspace.git_layout import layout_of
from ..workspace.paths import Bounds
from . import denials
from .command_parts import Command, UnclearError, commands
from .grants import changing, grant_file, replace, stored
from .prefix_limits import admits
from .prefixes import offered_prefix

_MOST_FOLDERS = 16
_VERSION = 1


@dataclass(frozen=True)
class Rule:
    """One simple command. With `prefix`, further arguments may follow its words."""

    text: str
    prefix: bool


class _RuleFile:
    _folder: str
    _if_unreadable: str

    def __init__(self, home: Path, workspace: Path) -> None:
        self._home = home
        self._workspace = Path(os.path.realpath(workspace))

    def _places(self) -> Sequence[Path]:
        """The folders whose rules hold in this workspace. New rules are stored under the first."""
        raise NotImplementedError

    def list(self) -> list[Rule]:
        if not (self._home / self._folder).exists():
            return []  # as for most users, and finding the places costs more than a short command
        return [*dict.fromkeys(rule for place in dict.fromkeys(self._places()) for rule in self._read(place))]

    def _read(self, place: Path) -> Sequence[Rule]:
        return stored(self._path(place), _decoded, "rules", f"Repair or delete that file. {self._if_unreadable}") or []

    def add(self, rule: Rule) -> Rule:
        """Stores a rule, and returns it as stored, with plain spacing and quoting."""
        try:
            rule = self._checked(rule)
        except UnclearError as error:
            raise UsageError(
                f"{rule.text[:200]!r} cannot be a rule: it has {error}. "
                "A rule is one command in plain words, such as 'git status'."
            ) from None
        with changing(self._path(place := self._places()[0])):
            if rule not in (rules := self._read(place)):
                self._save(place, [*rules, rule])
        return rule

    def remove(self, text: str) -> None:
        """Removes both the exact rule and the prefix, if there are both."""
        try:
            spellings = {text, _plain(text)}
        except UnclearError:
            spellings = {text}
        with changing(self._path(self._workspace)):
            kept = {place: self._read(place) for place in self._places()}
            holding = [place for place, rules in kept.items() if any(rule.text in spellings for rule in rules)]
            if not holding:
                raise UsageError(f"This workspace has no rule {text[:200]!r}. List the rules to see their exact text.")
            for place in holding:
                self._save(place, [rule for rule in kept[place] if rule.text not in spellings])

    def _checked(self, rule: Rule) -> Rule:
        return Rule(_plain(rule.text, prefix=rule.prefix), bool(rule.prefix))

    def _path(self, place: Path) -> Path:
        return grant_file(self._home, self._folder, place)

    def _save(self, place: Path, rules: Sequence[Rule]) -> None:
        document = {"version": _VERSION, "workspace": os.fspath(place), "rules": [*map(asdict, rules)]}
        replace(self._path(place), json.dumps(document, indent=2) + "\n")


class Rules(_RuleFile):
    """Any unclear command needs approval."""

    _folder, _if_unreadable = "rules", "Until then they allow nothing."

    def _places(self) -> Sequence[Path]:
        """One made in a subfolder stays there, since the same words can run something else in another folder."""
        layout = layout_of(self._workspace, Path.home())
        shared = layout.repository if layout.confirmed else layout.root
        return [shared, layout.root] if self._workspace == layout.root else [self._workspace, layout.root, shared]

    def allows(self, command: str) -> bool:
        try:
            if not (rules := [*self._parsed()]):
                return False
            bounds = Bounds(self._workspace, Path(os.path.realpath(self._home)))
            rest, folders = _after_leading_cd(commands(command), bounds.root)
            for one in rest:
                if not any(_matches(rule, prefix, one, bounds, folders) for rule, prefix in rules):
                    return False
                if one.part[0] in ("cd", "pushd") and one is not rest[-1]:
                    # In a subshell or after a failure it has no effect, so the folders before it stay possible.
                    if (target := _cd_target(one)) is None or len(folders) > _MOST_FOLDERS:
                        return False
                    folders |= {folder / target for folder in folders}
        except (UsageError, UnclearError, ImportError, OSError):
            return False
        return True

    def _parsed(self) -> Iterator[tuple[Command, bool]]:
        for rule in self.list():
            with suppress(UnclearError):
                first, *others = commands(rule.text)
                yield from () if others else [(first, rule.prefix)]


class DenyRules(_RuleFile):
    """They outrank the approval mode, the allow rules, the policy and a person's approval."""

    _folder, _if_unreadable = "denials", "Until then no command runs."

    def _places(self) -> Sequence[Path]:
        """The repository, the folders above the workspace, and any folder that has rules in their repositories."""
        above = (self._workspace, *self._workspace.parents)
        layouts = [layout_of(folder, Path.home()) for folder in above]
        places = [*(layout.repository for layout in layouts), *above]
        repositories = {layout.common for layout in layouts if layout.common}
        for path in sorted((self._home / self._folder).glob("*.json")) if repositories else ():
            with suppress(OSError, ValueError, LookupError, TypeError, RecursionError, StopIteration):
                place = Path(json.loads(path.read_bytes())["workspace"])
                existing = next(folder for folder in (place, *place.parents) if folder.is_dir())
                if layout_of(existing, Path.home()).common in repositories:
                    places.append(place)
        return places

    def _read(self, place: Path) -> Sequence[Rule]:
        """Refuses a rule that `add` would refuse: written into the file by hand, it might never match."""
        for rule in (rules := super()._read(place)):
            try:
                self._checked(rule)
            except UnclearError as error:
                raise UsageError(
                    f"The rule {rule.text[:200]!r} in {self._path(place)} has {error}. "
                    f"Correct it. {self._if_unreadable}"
                ) from None
        return rules

    def refusal(self, command: str) -> str | None:
        """Why the command must not run, if it must not."""
        try:
            rules = [(rule, shlex.split(rule.text)) for rule in self.list()]
        except UsageError as error:
            return str(error)
        for part in denials.commands_in(command, [words[0] for _, words in rules]) if rules else ():
            for rule, words in rules:
                if denials.covers(words, part, prefix=rule.prefix):
                    doubt = " A word that bash expands counts as a match; written out, it may not be one."
                    return f"The rule is: {rule.text}{' ...' * rule.prefix}{doubt * (None in part)}"
        return None

    def _checked(self, rule: Rule) -> Rule:
        checked = super()._checked(rule)
        if (first := commands(checked.text)[0]).assignments or None in first.part:
            raise UnclearError("a variable")
        return checked


def _matches(rule: Command, prefix: bool, command: Command, bounds: Bounds, folders: set[Path]) -> bool:
    if not prefix or len(rule.assignments) != len(command.assignments):
        return rule.spelling == command.spelling
    words, further = [word or "" for word in rule.part], command.words[len(rule.words) :]
    return command.spelling[: len(rule.spelling)] == rule.spelling and all(
        admits(words, further, bounds, folder) for folder in folders
    )


def _cd_target(command: Command) -> str | None:
    """None unless it is plain where the command leads."""
    if command.assignments or len(command.words) != 2:
        return None
    word = command.words[1]
    target = word.value or (os.path.expanduser(word.pattern) if word.pattern and word.text[0] == "~" else "")
    searched = os.environ.get("CDPATH") and not target.startswith(("/", "./", "../")) and target != "."
    return target if target and not searched and target[0] not in "-+~" else None


def _after_leading_cd(found: list[Command], root: Path) -> tuple[list[Command], set[Path]]:
    """The commands after a first `cd` to a folder of the workspace, and the folders in which they may run."""
    if found[1:] and found[0].part[0] == "cd" and (target := _cd_target(found[0])):
        # bash takes `..` off the path as it is written, and tries the real one only if that fails.
        places = {Path(os.path.realpath(path)) for path in (root / target, os.path.normpath(root / target))}
        inside = all(place.is_relative_to(root) and ".git" not in place.relative_to(root).parts for place in places)
        if inside and all(map(os.path.isdir, places)):
            return found[1:], {root, *places}
    return found, {root}


def suggestions(command: str, workspace: str | Path | None = None) -> list[tuple[str, tuple[Rule, ...]]]:
    """What a prompt may offer: a label, and the rules that together allow all of `command`. The narrowest is first."""
    root = Path(os.path.realpath(workspace or "."))
    try:
        found, folders = _after_leading_cd(commands(command), root) if workspace else (commands(command), {root})
    except UnclearError:
        return []

    def prefix(one: Command) -> Rule | None:
        if not (words := offered_prefix(one.part)):
            return None
        rule = one._replace(words=one.words[: len(words)])
        fits = _matches(rule, True, one, Bounds(root, Path(os.devnull)), folders)
        return Rule(" ".join(rule.spelling), prefix=True) if fits else None

    offers: list[tuple[str, tuple[Rule, ...]]] = []
    for choice in ([_exact(part) for part in found], [prefix(part) or _exact(part) for part in found]):
        rules = tuple(dict.fromkeys(rule for rule in choice if rule))
        offer = (", ".join(f"{rule.text} ..." if rule.prefix else rule.text for rule in rules), rules)
        if all(choice) and offer not in offers and all(map(_is_stable, rules)):
            offers.append(offer)
    return offers


def _exact(command: Command) -> Rule | None:
    """A variable is allowed as it is written. What a wildcard or a substitution stands for changes too easily."""
    words = (*command.assignments, *command.words)
    if any(not word.text.isprintable() and word.value is None for word in words):
        return None
    if any(word.value is None and not word.variable for word in command.words):
        return None
    return Rule(" ".join(command.spelling), prefix=False)


def _is_stable(rule: Rule) -> bool:
    """Whether `add` will accept the rule. Quoting it again can push a long command over the limit."""
    try:
        return _plain(rule.text, prefix=rule.prefix) == rule.text
    except UnclearError:
        return False


def _plain(text: str, *, prefix: bool = False) -> str:
    first, *others = commands(text)
    if others:
        raise UnclearError("several commands, which need a rule each")
    if (rule := _exact(first)) is None:
        raise UnclearError("a wildcard (a prefix rule needs none to cover further arguments)")
    if prefix and None in first.part:
        raise UnclearError("a variable among its words, which only an exact rule can have")
    return rule.text


def _decoded(document: Any) -> list[Rule]:
    try:
        if document["version"] != _VERSION or type(document["rules"]) is not list:
            raise ValueError(f'it is from a newer Interlock, or lacks "version": {_VERSION} and a list of "rules"')
        entries = [(entry["text"], entry["prefix"]) for entry in document["rules"]]
    except (KeyError, TypeError) as error:
        raise ValueError('it needs "version" and "rules", each with "text" and "prefix"') from error
    # A prefix of no words would match every command.
    if not all(type(text) is str and type(prefix) is bool and shlex.split(text) for text, prefix in entries):
        raise ValueError('each "text" must be a command, and each "prefix" true or false')
    return [Rule(text, prefix) for text, prefix in entries]
