"""Finds the AGENTS.md files that apply, and words them for the model."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ..domain.caches import is_cache
from ..domain.errors import CallError
from ..domain.names import quoted
from .git import repository_root
from .paths import Bounds, open_regular
from .reading import TextReader

NAMES = ("AGENTS.md", "CLAUDE.md")
"""In each folder, the first of these that has text counts."""
MAX_CHARACTERS = 32_000
_SKIPPED_FOLDERS = frozenset({".git", "node_modules", "site-packages"})


def workspace_instructions(bounds: Bounds, config_folder: Path) -> list[str]:
    """The user's own instructions, then those from the repository's root down to the workspace."""
    own = config_folder / NAMES[0]
    found = [(f"The user's own {NAMES[0]}", _text(Path(os.path.realpath(own)), str(own)))]
    repository = Bounds(repository_root(bounds.root) or bounds.root, bounds.state)
    for folder in reversed(bounds.root.parents):
        if folder.is_relative_to(repository.root) and (one := _in_folder(repository, str(folder))):
            found.append((f"The repository's {quoted(one[0])}", one[1]))
    if one := _in_folder(bounds, ""):
        found.append((f"The workspace's {one[0]}", one[1]))
    sources = {text: source for source, text in found if text}
    sections = [f"{source} gives these instructions:\n\n{text}" for text, source in sources.items()]
    return [*sections, "Where these instructions disagree, the later ones count."] if len(sections) > 1 else sections


def folder_instructions(bounds: Bounds, paths: Iterable[str]) -> dict[str, str]:
    """The instructions of the subfolders above these files, by folder, outermost first."""
    folders: set[str] = set()
    for path in paths:
        with suppress(CallError):
            above = PurePosixPath(bounds.resolve(path)).parents[:-1]
            folders |= {str(one) for one in above if _SKIPPED_FOLDERS.isdisjoint(one.parts) and not is_cache(str(one))}
    return {
        f"{folder}/": f"{quoted(one[0])} gives these instructions for the files under {quoted(folder + '/')}. "
        f"There they outrank those of the folders above.\n\n{one[1]}"
        for folder in sorted(folders)
        if (one := _in_folder(bounds, folder))
    }


def _in_folder(bounds: Bounds, folder: str) -> tuple[str, str] | None:
    """The path and text of a folder's instructions. A symlink must not lead to a secret or outside the bounds."""
    for path in (os.path.join(folder, name) for name in NAMES):
        with suppress(CallError):
            usable = os.path.lexists(bounds.root / path) and not bounds.is_secret(path)
            if usable and (text := _text(bounds.root / bounds.resolve(path), path)):
                return path, text
    return None


def _text(location: Path, name: str) -> str:
    try:
        if not location.is_file():
            return ""
        with open_regular(location) as file:
            if (stream := TextReader(file)).encoding is None:
                return f"[{quoted(name)} holds binary data, so it could not be read. Tell the user.]"
            text = next(stream.blocks(), "").strip()
    except OSError:
        return ""
    if len(text) > MAX_CHARACTERS:
        return f"{text[:MAX_CHARACTERS]}\n[Cut here. Read {quoted(name)} for the rest.]"
    return text
