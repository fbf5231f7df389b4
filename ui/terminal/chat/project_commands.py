"""Slash commands that come from files: a command's or a skill's text is sent as a message, with the arguments in it."""

import re
from collections.abc import Container

from ....domain.errors import UsageError
from ....domain.names import quoted
from ....domain.text import one_line
from ....tools import skills
from ....tools.front_matter import line
from ....tools.skills import Skill, Source
from ....workspace.agent_files import BrokenError
from ....workspace.paths import Bounds

_PLACEHOLDER = re.compile(
    r"(?P<escape>\\)?(?<!\$)\$(?:ARGUMENTS\[(?P<index>\d{1,2})\]|(?P<number>\d)(?![.,]?\d)"
    r"|(?P<name>[A-Za-z_]\w*|\{CLAUDE_SKILL_DIR\}))"
)
_PROGRAM = re.compile(
    r"""\b(?:[gmn]?awk|perl)(?:(?:[ \t]|\\\n)++(?:-[vF][ \t]*(?:'[^'\n]*'|"[^"\n]*"|\S)++|-\S++)){0,9}"""
    r"""(?:[ \t]|\\\n)++('[^']*'|"[^"]*")"""
    r"""|(\{\s*print[^{}]*\})|\b(?:dirname|basename) ("?\$0)"""
)
"""Its last group is code in which a `$1` has a meaning of its own."""
_QUOTED = r""""(?:\\"|[^"])*"|'[^']*'|“[^“”]*”"""
_WORD = re.compile(rf"(?:[\w-]+=)?(?:{_QUOTED})|(?:\\ |\S)+")
"""Only a closed quote at the start of a word or a value groups, so "don't" stays whole. `shlex` cannot do that."""
_OUTSIDE_MENTION = re.compile(r'(?<!\S)@("?[/~]\S*)')


def find(bounds: Bounds, built_in: Container[str] = ()) -> dict[str, Skill | UsageError]:
    """Each command, or why its file cannot be used. Of two with one name, the repository's counts, then the command."""
    found: dict[str, Skill | UsageError] = {}
    for source in sorted(_sources(bounds), key=lambda source: source.scope.is_users):
        try:
            skill = skills.load(source)
        except BrokenError as error:
            why = f"The file {quoted(source.scope.shown(source.path))} cannot be used: {error}."
            found.setdefault(_typed(source.name), UsageError(f"{why} Correct it, then try again."))
        else:
            for name in (skill.name, source.name):
                found.setdefault(_typed(name), skill)
    return {renamed(name) if name in built_in else name: found[name] for name in sorted(found)}


def names(bounds: Bounds) -> set[str]:
    """The commands by their files' names. It reads no file."""
    return {_typed(source.name) for source in _sources(bounds)}


def renamed(name: str) -> str:
    """What a file is called if a built-in command has its name."""
    return f"/my:{name[1:]}"


def _sources(bounds: Bounds) -> list[Source]:
    return [one for kind in (skills.COMMANDS, skills.SKILLS) for one in skills.find(bounds, kind)[: skills.MAX_FILES]]


def described(bounds: Bounds, built_in: Container[str] = ()) -> dict[str, str]:
    return {
        name: "its file is broken; run it to see why"
        if isinstance(one, UsageError)
        else one_line(f"{line(one.fields.get('argument-hint'))} {one.description}".strip(), 70)
        for name, one in find(bounds, built_in).items()
        if isinstance(one, UsageError) or one.for_people
    }


def message(skill: Skill, arguments: str) -> tuple[str, list[str]]:
    """What to send, and what to tell the user about parts of the file that are not applied."""
    source, unused = skill.source, skill.unused
    if not skill.for_people:
        raise UsageError(f"{quoted(source.shown)} has user-invocable: false, so only the model uses it.")
    text = _filled(skill, arguments)
    if not source.scope.is_users:
        written = text
        text = _OUTSIDE_MENTION.sub(lambda found: found[0 if found[1].strip('".,') in arguments else 1], text)
        unused += ["an @ before a path outside the workspace"] * (text != written)
    if skills.INLINE_COMMAND.search(skill.text):
        text += "\n\n(The commands marked with ! were not run. Run those whose output you need.)"
    if source.is_skill:
        text += f"\n\n(This is the skill {skill.name}. Its paths are relative to {quoted(_folder(source))}.)"
    return text, [skills.not_applied(quoted(source.shown), unused)] if unused else []


def _filled(skill: Skill, arguments: str) -> str:
    """The text with the arguments in their places. Those for which it has no place go after it."""
    text, typed = skill.text, _WORD.findall(arguments)
    words = [_unquoted(word) for word in typed]
    code = {at for found in _PROGRAM.finditer(text) for at in range(*found.span(found.lastindex or 0))}
    numbered = [one for one in _PLACEHOLDER.finditer(text) if not one["escape"] and one.start() not in code]
    first = 0 if any(one["number"] == "0" or one["index"] for one in numbered) else 1  # Claude Code counts from 0
    names = {name: at for at, name in enumerate(re.findall(r"\w+", line(skill.fields.get("arguments"))))}
    placed: set[int] = set()

    def value(found: re.Match[str]) -> str:
        name = found["name"]
        if found["number"] and found.start() in code:
            return found[0]
        if found["escape"]:
            return found[0][1:] if name in (None, "ARGUMENTS", *names) else found[0]
        if name == "{CLAUDE_SKILL_DIR}":
            return _folder(skill.source)
        if name == "ARGUMENTS":
            placed.update(range(len(words)))
            return arguments
        if name is None or name in names:
            at = names[name] if name else int(found["index"] or int(found["number"]) - first)
            if not 0 <= at < len(words):
                return found[0]
            word = words[at]
        elif given := [at for at, word in enumerate(words) if name.isupper() and word.startswith(f"{name}=")]:
            word = _unquoted(words[at := given[0]].partition("=")[2])  # Codex's FILE=shop.py
        else:
            return found[0]
        placed.add(at)
        return f'"{word}"' if " " in word and text.endswith("@", 0, found.start()) else word

    filled = _PLACEHOLDER.sub(value, text)
    rest = " ".join(word for at, word in enumerate(typed) if at not in placed) if placed else arguments
    return f"{filled}\n\n{rest}" if rest else filled


def _unquoted(word: str) -> str:
    return word[1:-1].replace('\\"', '"') if re.fullmatch(_QUOTED, word) else word.replace("\\ ", " ")


def _typed(name: str) -> str:
    return "/" + re.sub(r"[^\w:.-]+", "-", name.replace("/", ":")).lower()


def _folder(source: Source) -> str:
    return source.scope.shown(source.folder)
