"""Finds the AGENTS.md files that apply, with their kin and their imports, and words them for the model."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ..domain.caches import is_cache
from ..domain.errors import CallError
from ..domain.names import quoted
from .agent_files import BrokenError, Scope, user_folders
from .git import repository_root
from .paths import Bounds

NAMES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md")
"""In each folder, the first of these that has text counts."""
MAX_CHARACTERS = 32_000
MAX_EXTRA_FILES, MAX_EXTRA_CHARACTERS = 100, 128_000
"""Of all imports and rules together."""
_SKIPPED_FOLDERS = frozenset({".git", "node_modules", "site-packages"})
_IMPORT = re.compile(r"(?<![^\s(*_|>])@((?:\\ |[^\s#|<\0]){1,1000})")
_NO_PROSE = re.compile(r"<!--.*?(-->|$)|<(pre|code|script|style)\b.*|`[^`]*`", re.DOTALL)
"""Among tags such as <rules>."""
_LIKE_A_FILE = re.compile(r"^(\.\.?|~)?/|/.*\.\w+$|\.(mdx?|txt|rst|json|ya?ml|toml)$", re.IGNORECASE)
"""Tells a missing file from a word such as @alice, @types/node or @pytest.fixture."""

Report = Callable[[str], object]
"""Takes what to tell the user about a file that was left out or cut."""


def workspace_instructions(bounds: Bounds, config_folder: Path, report: Report = lambda _: None) -> list[str]:
    """The user's own instructions, then those from the repository's root down to the workspace."""
    reader, user, repository = _Reader(report), Scope.user(bounds), Scope.repository(bounds)
    own = reader.own(Scope.user(replace(bounds, state=Path(os.devnull))), config_folder)  # it may be the state folder
    own = own or [one for folder in user_folders(bounds) for one in reader.own(user, folder)]
    found = [(f"The user's own {name}", text) for name, text in own]
    for folder in reversed(repository.levels()):
        whose = "workspace" if folder == bounds.root else "repository"
        found += [(f"The {whose}'s {name}", text) for name, text in reader.folder(repository.at(folder), folder)]
    sources = {text: source for source, text in found}
    sections = [f"{source} gives these instructions:\n\n{text}" for text, source in sources.items()]
    return [*sections, "Where these instructions disagree, the later ones count."] if len(sections) > 1 else sections


def folder_instructions(bounds: Bounds, paths: Iterable[str], report: Report = lambda _: None) -> dict[str, str]:
    """The instructions of the subfolders above these files, by folder, outermost first."""
    folders: set[str] = set()
    for path in paths:
        with suppress(CallError):
            above = PurePosixPath(bounds.resolve(path)).parents[:-1]
            folders |= {str(one) for one in above if _SKIPPED_FOLDERS.isdisjoint(one.parts) and not is_cache(str(one))}
    repository = Scope.repository(bounds).at(bounds.root)
    return {
        f"{folder}/": "\n\n".join(
            f"{name} gives these instructions for the files under {quoted(folder + '/')}. "
            f"There they outrank those of the folders above.\n\n{text}"
            for name, text in found
        )
        for folder in sorted(folders)
        if (found := _Reader(report).folder(repository, bounds.root / folder))
    }


class _Reader:
    """Gives files by name and text. It reads each only once, which also ends a circle of imports."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._read: set[str] = set()
        self._files_left, self._characters_left = MAX_EXTRA_FILES, MAX_EXTRA_CHARACTERS

    def own(self, user: Scope, folder: Path) -> list[tuple[str, str]]:
        return self._first_of_names(user, folder) + self._rules(user, folder)

    def folder(self, scope: Scope, folder: Path) -> list[tuple[str, str]]:
        for path in filter(os.path.lexists, (folder / "opencode.json", folder / "opencode.jsonc")):
            with suppress(BrokenError):
                if re.search(r'"instructions"\s*:\s*\[\s*"', scope.read(path, MAX_CHARACTERS)):
                    name = quoted(scope.shown(path))
                    self._report(f'The "instructions" in {name} are not read. Import them in AGENTS.md, as @PATH.')
        return [
            *self._first_of_names(scope, folder),
            *self._file(scope, folder / ".claude/CLAUDE.md"),
            *self._rules(scope, folder / ".claude"),
            *self._file(scope, folder / "CLAUDE.local.md"),
        ]

    def _first_of_names(self, scope: Scope, folder: Path) -> list[tuple[str, str]]:
        found = next(filter(None, (self._file(scope, folder / name) for name in NAMES)), list[tuple[str, str]]())
        if found and os.path.realpath(other := folder / NAMES[-1]) not in self._read:
            with suppress(BrokenError):
                text = scope.read(other, MAX_CHARACTERS).strip()
                if "AGENTS.md" in map(os.path.normpath, _imports(text)):  # so it adds to that
                    return found + (self._file(scope, other) if len(text.split()) > 1 else [])
                if text not in found[0][1]:
                    self._report(
                        f"{quoted(scope.shown(other))} was left out, since {found[0][0]} is beside it. "
                        f"To use both, add the line @{NAMES[-1]} to that."
                    )
        return found

    def _rules(self, scope: Scope, folder: Path) -> list[tuple[str, str]]:
        return [
            (f"{name} (only for its `paths`)" if re.match(r"(?s)---\n(.*\n)?paths:", text) else name, text)
            for path in scope.walk(folder / "rules")
            for name, text in self._file(scope, path, extra=True)
        ]

    def _file(self, scope: Scope, path: Path, *, extra: bool = False) -> list[tuple[str, str]]:
        name = quoted(scope.shown(path))
        text = self._text(scope, path, name, extra=extra) if os.path.lexists(path) else ""
        return [(name, text)] if text else []

    def _text(self, scope: Scope, path: Path, subject: str, *, extra: bool) -> str:
        """The file's text, followed by what it imports."""
        if (real := os.path.realpath(path)) in self._read:
            return ""
        self._files_left -= extra
        try:
            if extra and min(self._files_left, self._characters_left) < 0:
                limits = f"{MAX_EXTRA_FILES} files and {MAX_EXTRA_CHARACTERS:,} characters"
                subject = "Each further import or rule"
                raise BrokenError(f"together they hold at most {limits}")
            text = scope.read(path, MAX_CHARACTERS)
        except BrokenError as error:
            self._report(f"{subject} was left out: {error}.")
            return ""
        self._read.add(real)
        self._characters_left -= len(text) * extra
        name, parts = quoted(scope.shown(path)), [text[:MAX_CHARACTERS].strip()]
        if len(text) > MAX_CHARACTERS:
            self._report(f"{subject} is too long, so the model gets its first {MAX_CHARACTERS:,} characters.")
            parts[0] += f"\n[Cut here. Read {name} for the rest.]"
        for written in _imports(text):
            home = scope.workspace.environment.get("HOME", "~") if written.startswith("~/") else ""
            # A symlink's imports are beside the link or beside its target.
            places = [folder / (home + written[bool(home) :]) for folder in (path.parent, Path(real).parent)]
            target = next(filter(os.path.lexists, places), places[0])
            if os.path.isfile(target) or (_LIKE_A_FILE.search(written) and not os.path.isdir(target)):
                about = f"The import @{quoted(written)} in {name}"
                if imported := self._text(_for_import(scope, target), target, about, extra=True):
                    parts.append(f"{about} holds:\n\n{imported}")
        return "\n\n".join(parts)


def _for_import(scope: Scope, target: Path) -> Scope:
    """What the user's own file imports from a repository cannot lead on out of that repository."""
    if not scope.is_users:
        return scope
    root = repository_root(Path(os.path.realpath(target.parent)))
    return replace(scope, root=root) if root else scope


def _imports(text: str) -> list[str]:
    """The paths after an @, outside code and comments."""
    if "@" not in text:
        return []
    from markdown_it import MarkdownIt

    blocks = MarkdownIt().disable("emphasis").parse(text)  # or __init__.md would lose its underscores
    prose = [token.content for block in blocks for token in block.children or () if token.type == "text"]
    prose += [_NO_PROSE.sub("", block.content) for block in blocks if block.type == "html_block"]
    paths = (path.replace("\\ ", " ").rstrip(".,;:!?)*_\"'") for part in prose for path in _IMPORT.findall(part))
    return list(dict.fromkeys(filter(None, paths)))
