"""Decides which of a draft's changes are shown as one line for their folder, and which are always shown in full."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from ...domain.caches import (
    CACHE_FOLDERS,
    INSTALL_NAMES,
    REBUILT_FOLDERS,
    is_cache,
    is_environment,
    is_rebuilt,
    is_tagged,
)
from ...domain.files import Change
from ...workspace import bundles, checkouts, layers
from ...workspace.blobs import Blobs
from ...workspace.entries import Stat, stat_of
from ...workspace.git import GitError, GitFolder, repository_root
from ...workspace.git_layout import read_text
from ...workspace.paths import Bounds, git_folder
from ...workspace.walk import Ignores
from ..snapshots.survey import HEAVY_NAMES

_VENDOR_MARKERS = frozenset({"modules.txt", "autoload.php", "bundle"})
_MANY = 100
"""A new folder that may be source, such as `vendor` or one with a `.dist-info`, is folded from this many changes on."""
_MAX_NAMED = 20

_PYTHON_STARTS = re.compile(r"(\.pth|/(site|user)customize(\.pyc?|/__init__\.py))$")
_STARTS_IN_AN_INSTALL = re.compile(r"/(\.git/config|\.git/hooks/[^/.]+|node_modules/\.hooks/[^/]+)$")
_IN_A_PACKAGE = re.compile(r"/(site-packages|node_modules/[^./][^/]*|node_modules/\.pnpm|vendor)/.")
_ACTIVATES = re.compile(r"/bin/activate[^/]*$")
_STARTS_ELSEWHERE = re.compile(
    r"""/( conftest\.py | \.envrc | \.npmrc | \.yarnrc(\.yml)? | \.pnpmfile\.cjs | \.?mise(\.local)?\.toml | \.mcp\.json
         | \.(bash|zsh)rc | \.profile | \.cargo/config(\.toml)? | init\.gradle | \.pre-commit-config\.yaml
         | (\.?(git)?hooks|\.husky|\.vscode|\.idea|\.devcontainer|\.github|\.interlock|\.direnv)/.+ )$""",
    re.VERBOSE,
)


class Place(NamedTuple):
    top: str = ""
    """The outermost folder that is ignored or is an install. Empty if there is none."""
    installed: bool = False
    """A tool made what is here, and can make it again."""
    sure: bool = True
    """False if the folder may as well be new source."""


class Folding:
    """Only the workspace's own ignore files count, and the repository's above it, so a draft cannot add to them."""

    def __init__(self, view: Bounds) -> None:
        assert view.layer
        self._root, self._upper, self._state = view.root, view.layer, view.state
        self._places = {"": Place()}

    @cached_property
    def _ignores(self) -> tuple[Ignores, str]:
        """With the workspace's prefix. A repository that ignores the whole workspace has no say in it."""
        top = repository_root(self._root) or self._root
        ignores, inside = Ignores(Bounds(top, self._state)), self._root.relative_to(top)
        if top == self._root or any(ignores.names(str(folder)) for folder in (inside, *inside.parents[:-1])):
            return Ignores(Bounds(self._root, self._state)), ""
        return ignores, f"{inside}/"

    def place(self, folder: str) -> Place:
        unknown: list[str] = []
        while folder not in self._places:
            unknown.append(folder)
            folder = folder.rpartition("/")[0]
        place = self._places[folder]
        for inner in reversed(unknown):
            place = self._places[inner] = place if place.installed else self._judge(inner, place)
        return place

    def _judge(self, folder: str, outer: Place) -> Place:
        name, is_new = os.path.basename(folder), not layers.is_folder(self._root / folder)
        names: list[str] = []
        location = (self._upper if is_new else self._root) / folder
        with suppress(OSError):
            names = os.listdir(location)
        marked = is_environment(names) or "conda-meta" in names or is_tagged(str(location))
        marked |= name == "vendor" and not _VENDOR_MARKERS.isdisjoint(names)
        if marked or name in INSTALL_NAMES or name in CACHE_FOLDERS:
            return Place(outer.top or folder, installed=True, sure=outer.sure)
        ignores, prefix = self._ignores
        ignored = not outer.top and ignores.names(prefix + folder)
        if is_new and any(one.endswith(".dist-info") for one in names):
            return Place(outer.top or folder, installed=True, sure=outer.sure if outer.top else ignored)
        if ignored:
            return Place(folder)
        if not outer.top and is_new and name in {*HEAVY_NAMES, "vendor"}:
            return Place(folder, sure=False)
        return outer

    def _index_of(self, top: Path | None) -> frozenset[str] | None:
        """The workspace's paths in that repository's index. None if git cannot say."""
        if top is None or (git := git_folder(top)) is None or not (git / "index").exists():
            return frozenset()
        try:
            return _index(self._root, git, top, stat_of(os.stat(git / "index")))
        except GitError:
            return None

    def _tracked_among(self, changes: Sequence[Change]) -> set[str]:
        """Each by its own repository, which may be a submodule. If git cannot say, whatever was there before."""
        existed, found = {change.path: bool(change.before) for change in changes}, set[str]()
        for top, paths in checkouts.by_top(self._root, existed).items():
            index = self._index_of(Path(os.path.normpath(self._root / top)))
            found.update(path for path in paths if (existed[path] if index is None else path in index))
        return found

    @cached_property
    def tracked_caches(self) -> frozenset[str]:
        return _caches_among(self._index_of(repository_root(self._root)) or frozenset[str]())

    def fold(self, changes: Sequence[Change], edited: Collection[str], blobs: Blobs) -> list[Change]:
        """The changes that are shown in full, in their order, and then a bundle for each folded folder."""
        groups: dict[str, list[Change]] = {}
        starters: dict[str, list[str]] = {}
        placed = [(change, place) for change in changes if (place := self._place_of(change)).top]
        shown = {*edited, *self._tracked_among([change for change, _ in placed if not change.folder_only])}
        for change, place in placed:
            if change.path not in shown and self._may_fold(change, place, starters):
                groups.setdefault(place.top, []).append(change)
        groups = {
            top: its
            for top, its in groups.items()
            if not all(change.folder_only for change in its) and (self.place(top).sure or len(its) >= _MANY)
        }
        folded = {change.path for its in groups.values() for change in its}
        packed = (bundles.pack(top, self._linked(its), blobs, starters.get(top, ())) for top, its in groups.items())
        return [*(change for change in changes if change.path not in folded), *packed]

    def left_by_tools(self, changes: Sequence[Change]) -> tuple[set[str], set[str]]:
        """The paths that are a tool's cache, and those that are other ignored output, such as a build."""
        caches, output, (ignores, prefix) = set[str](), set[str](), self._ignores
        tops = {self._place_of(change).top for change in changes} - {""}
        rebuilt = {top for top in tops for side in (self._upper, self._root) if is_rebuilt(str(side), top)}
        for change in changes:
            place, path = self._place_of(change), change.path
            if not place.top:
                output.update([path] * ignores.names(prefix + path, is_folder=change.folder_only))
            elif change.folder_only or not REBUILT_FOLDERS.isdisjoint(path.split("/")) or place.top in rebuilt:
                caches.add(path)
            elif place.sure and not place.installed:
                output.add(path)
        tracked = self._tracked_among([one for one in changes if one.path in caches or one.path in output])
        return caches - tracked, output - tracked

    def _place_of(self, change: Change) -> Place:
        is_folder = any(entry and entry.kind == "folder" for entry in (change.before, change.after))
        return self.place(change.path if is_folder else change.path.rpartition("/")[0])

    def _may_fold(self, change: Change, place: Place, starters: dict[str, list[str]]) -> bool:
        """Adds to `starters` a file that is folded although it later runs by itself."""
        path = f"/{change.path}"
        if change.folder_only:
            return True
        if change.after and _STARTS_ELSEWHERE.search(path) and not _IN_A_PACKAGE.search(path):
            return False
        if not place.installed:  # what is there already is the user's data
            return change.before is None and not (_PYTHON_STARTS.search(path) or _STARTS_ELSEWHERE.search(path))
        if change.after and change.before and _ACTIVATES.search(path):
            return False
        if change.after and (_PYTHON_STARTS.search(path) or _STARTS_IN_AN_INSTALL.search(path)):
            if len(named := starters.setdefault(place.top, [])) >= _MAX_NAMED or self._is_planted(change.path):
                return False
            named.append(change.path)
        return True

    def _is_planted(self, path: str) -> bool:
        """Whether Python would run this at its start, and no installer has recorded it."""
        packages, found, name = path.rpartition("site-packages/")
        if not found or name == "_virtualenv.pth" or name.removesuffix("/__init__.py").count("/"):
            return False
        records = (self._upper / packages / "site-packages").glob("*.dist-info/RECORD")
        return not any(f"\n{name}," in f"\n{read_text(record)}" for record in records)

    def _linked(self, changes: list[Change]) -> list[Change]:
        """Gives each hard link after a file's first the path of that one, so that they land as links again."""
        firsts: dict[int, str] = {}

        def linked(change: Change) -> Change:
            with suppress(OSError):
                if change.after and change.after.digest:
                    found = os.lstat(f"{self._upper}/{change.path}")
                    if found.st_nlink > 1 and (first := firsts.setdefault(found.st_ino, change.path)) != change.path:
                        return replace(change, after=replace(change.after, origin=first))
            return change

        return [*map(linked, changes)]


@lru_cache(maxsize=2)
def _index(workspace: Path, git: Path, top: Path, _version: Stat) -> frozenset[str]:
    paths, prefix = (
        (f"{top}/{path}" for path in GitFolder(workspace, git).run("ls-files", "-z").split("\0")),
        f"{workspace}/",
    )
    return frozenset(path.removeprefix(prefix) for path in paths if path.startswith(prefix))


@lru_cache(maxsize=2)
def _caches_among(paths: frozenset[str]) -> frozenset[str]:
    return frozenset(filter(is_cache, paths))
