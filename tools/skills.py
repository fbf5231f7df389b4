"""Skills and commands: Markdown files that a person sends by name. The model knows the skills by their descriptions."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from ..domain.names import quoted
from ..domain.text import some_of
from ..workspace.agent_files import BrokenError, Scope, user_folders
from ..workspace.paths import Bounds
from . import front_matter
from .front_matter import flag, line

FOLDERS = (".agents", ".claude", ".codex", ".opencode")
SKILLS, COMMANDS = ("skills", "skill"), ("commands", "command", "prompts")
MAX_FILES, MAX_CHARACTERS = 200, 100_000
INLINE_COMMAND = re.compile(r"(?<!\S)!`[^`\n]+`|^```!", re.MULTILINE)
_UNUSED_FIELDS = ("allowed-tools", "disallowed-tools", "hooks", "model", "effort", "agent", "context", "subtask")
_INTRODUCTION = (
    "There are skills: instructions for particular tasks. When a description fits your task, "
    "read that skill's file with read_file before you start. Paths in a skill are relative to its folder."
)


@dataclass(frozen=True)
class Source:
    """A skill's or a command's file, not yet read."""

    name: str
    """That of a skill's folder, or of a command's file: `git/push.md` is `git:push`."""
    path: Path
    scope: Scope
    is_skill: bool

    @property
    def shown(self) -> str:
        """Where the file tools find it. Outside the workspace they follow no symlink."""
        real, root = Path(os.path.realpath(self.path)), self.scope.workspace.root
        return self.scope.shown(self.path if real.is_relative_to(root) and self.path.is_relative_to(root) else real)

    @property
    def folder(self) -> Path:
        return Path(os.path.realpath(self.path.parent))


@dataclass(frozen=True)
class Skill:
    source: Source
    name: str
    description: str
    text: str
    fields: dict[str, object]
    for_model: bool
    for_people: bool

    @property
    def unused(self) -> list[str]:
        """What the file asks for that only a person can choose here."""
        inline = ["inline !`commands`"] if INLINE_COMMAND.search(self.text) else []
        return [key for key in _UNUSED_FIELDS if self.fields.get(key)] + inline


def find(bounds: Bounds, kind: tuple[str, ...]) -> list[Source]:
    """The `SKILLS` or the `COMMANDS`: the workspace's, those above it in the repository, then the user's own."""
    repository, user, own = Scope.repository(bounds), Scope.user(bounds), user_folders(bounds)
    tops = [(repository.at(level), level / name) for level in repository.levels() for name in FOLDERS]
    found: dict[str, Source] = {}  # by real path, since one folder is often a symlink to another
    for scope, top in [*(one for one in tops if one[1] not in own), *((user, top) for top in own)]:
        for source in _sources(scope, top, kind):
            real = os.path.realpath(source.path)
            if real not in found or (scope is user and not Path(real).is_relative_to(found[real].scope.root)):
                found[real] = source
    # A repository's symlink to the user's own is no fault, and adds nothing.
    linked = {str(above) for real, one in found.items() if one.scope is user for above in Path(real).parents}
    return [source for real, source in found.items() if real not in linked]


def _sources(scope: Scope, top: Path, kind: tuple[str, ...]) -> Iterator[Source]:
    for folder in (top / name for name in kind):
        for path in scope.walk(folder, "skill.md" if kind is SKILLS else ""):
            if kind is SKILLS:
                yield Source((path.parent if path.name.lower() == "skill.md" else path).name, path, scope, True)
            else:
                yield Source(re.sub(r"(?i)\.md$", "", str(path.relative_to(folder))), path, scope, False)


def load(source: Source) -> Skill:
    """Raises `BrokenError`."""
    whole = source.scope.read(source.path, MAX_CHARACTERS)
    if source.path.suffix.lower() != ".md":
        raise BrokenError("it is a file where a folder belongs")
    fields, text = front_matter.split(whole)
    if len(whole) > MAX_CHARACTERS:
        if not source.is_skill:
            raise BrokenError(f"it is larger than {MAX_CHARACTERS // 1000} KB")
        text += f"\n[Cut here. Read {quoted(source.shown)} for the rest.]"
    description = line([line(fields.get(key)) for key in ("description", "when-to-use")])
    if not text and not (source.is_skill and description):
        raise BrokenError("it has no text")
    return Skill(
        source,
        name=(source.is_skill and line(fields.get("name"), 64)) or line(source.name, 200),
        description=description or line(text.partition("\n")[0].lstrip("# ")),
        text=text or description,
        fields=fields,
        for_model=not flag(fields, "disable-model-invocation", default=False) and _codex_offers(source),
        for_people=flag(fields, "user-invocable", default=True),
    )


def _codex_offers(source: Source) -> bool:
    """Codex keeps its form of `disable-model-invocation` in a file beside the skill."""
    if not source.is_skill or not os.path.lexists(path := source.path.parent / "agents/openai.yaml"):
        return True
    if (fields := front_matter.mapping(source.scope.read(path, front_matter.MAX_CHARACTERS))) is None:
        raise BrokenError("its agents/openai.yaml is not valid YAML")
    policy = cast("dict[str, object]", fields["policy"] if isinstance(fields.get("policy"), dict) else {})
    return flag(policy, "allow_implicit_invocation", default=True)


def skills_section(bounds: Bounds) -> tuple[str, list[str]]:
    """The list for the model, and what to tell the user about skills that do not count as they are written."""
    sources, skills, problems = find(bounds, SKILLS), dict[str, Skill](), list[str]()
    for source in sources[:MAX_FILES]:
        which = f"The skill {quoted(source.scope.shown(source.path))}"
        try:
            skill = load(source)
        except BrokenError as error:
            problems.append(f"{which} was left out: {error}.")
            continue
        if (first := skills.setdefault(skill.name, skill).source) is not source:
            if first.path.parent.parent == source.path.parent.parent:
                problems.append(f"{which} was left out: {quoted(first.shown)} has the same name.")
        elif skill.for_model and not line(skill.fields.get("description")):
            problems.append(f"{which} has no description, so the model knows it by its first line.")
    if len(sources) > MAX_FILES:
        problems.append(f"There are {len(sources)} skills, and only the first {MAX_FILES} were read.")
    offered = [skill for _, skill in sorted(skills.items()) if skill.for_model]
    if asking := [skill for skill in offered if skill.unused]:
        names, unused = [one.name for one in asking], [key for one in asking for key in one.unused]
        problems.append(not_applied(f"the skill{'s' * (len(names) > 1)} {some_of(names, 5)}", unused))
    lines = [f"- {skill.name}: {skill.description} ({quoted(skill.source.shown)})" for skill in offered]
    return "\n".join([_INTRODUCTION, *lines]) if lines else "", problems


def not_applied(where: str, unused: list[str]) -> str:
    listed = ", ".join(dict.fromkeys(unused))
    return f"Not applied in {where}: {listed}. A file grants no permission, runs nothing and changes no setting."


def is_in_a_skill(bounds: Bounds, real: Path) -> bool:
    """Whether a real path is a skill's file, or in its folder."""
    marks = (folder / name for folder in (real, *real.parents) for name in ("SKILL.md", "skill.md", "Skill.md"))
    if real.suffix.lower() != ".md" and not any(map(os.path.lexists, marks)):
        return False  # as for most reads, which then need no search for the skills
    return any(
        (str(real) == os.path.realpath(source.path) or (real.is_relative_to(source.folder) and _has_own_folder(source)))
        and _loads(source)
        for source in find(bounds, SKILLS)[:MAX_FILES]
    )


def users_script_folders(bounds: Bounds) -> Iterator[Path]:
    """The folders of the user's own skills that hold more than a SKILL.md, as they are linked."""
    for source in find(bounds, SKILLS)[:MAX_FILES]:
        with suppress(OSError):
            has_more = source.scope.is_users and len(os.listdir(source.folder)) > 1
            if has_more and _has_own_folder(source) and _loads(source):
                yield source.path.parent


def _has_own_folder(source: Source) -> bool:
    """A skill that is a symlink to the home folder or to the repository's root does not open all of that."""
    bounds, folder = source.scope.workspace, source.folder
    wide = [bounds.root, *(Path(os.path.realpath(one)) for one in user_folders(bounds))]
    return folder.is_relative_to(source.scope.root) and not any(one.is_relative_to(folder) for one in wide)


def _loads(source: Source) -> bool:
    try:
        load(source)
    except BrokenError:
        return False
    return True
