"""Imports a user's tools file without leaving anything beside it."""

import itertools
import os
import sys
import traceback
from importlib import machinery, util
from pathlib import Path
from types import ModuleType

from ..domain.errors import UsageError
from ..workspace.paths import open_regular

_numbers = itertools.count(1)
_folders: set[Path] = set()


class _Uncached(machinery.SourceFileLoader):
    def set_data(self, path: str, data: object, *, _mode: int = 0o666) -> None:
        """Writes no bytecode, since a `__pycache__` in the workspace would show up as an effect of the run."""


def import_file(path: Path) -> ModuleType:
    real = Path(os.path.realpath(path))
    try:
        with open_regular(real) as file:
            source = file.read()
    except OSError as error:
        raise UsageError(f"Cannot read the tools file {path}: {error.strerror}. Check the path.") from error
    _allow_sibling_imports(real.parent)
    name = f"_interlock_tools_{next(_numbers)}"
    module = util.module_from_spec(machinery.ModuleSpec(name, _Uncached(name, str(real)), origin=str(real)))
    module.__file__ = str(real)
    sys.modules[name] = module  # dataclasses and pydantic look a class's module up by name
    try:
        exec(compile(source, real, "exec", dont_inherit=True), vars(module))
    except BaseException as error:
        sys.modules.pop(name, None)
        if isinstance(error, KeyboardInterrupt):
            raise
        raise UsageError(f"Cannot load the tools file {path}{_place(error, real)}: {_cause(error)}") from error
    return module


def _allow_sibling_imports(folder: Path) -> None:
    """Makes neighbouring files importable from now on, after all libraries so that none is shadowed."""
    _folders.add(folder)
    if _finder not in sys.path_hooks:
        sys.path_hooks.insert(0, _finder)
    sys.path_importer_cache.pop(str(folder), None)
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _finder(entry: str) -> machinery.FileFinder:
    path = Path(entry)
    if "site-packages" in path.parts or not (path.is_dir() and any(map(path.is_relative_to, tuple(_folders)))):
        raise ImportError("not beside a tools file")
    return machinery.FileFinder(
        entry,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_Uncached, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )


def _place(error: BaseException, real: Path) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(real)]
    if isinstance(error, SyntaxError) and error.filename == str(real):
        lines.append(error.lineno)
    return f", line {lines[-1]}" if lines and lines[-1] else ""


def _cause(error: BaseException) -> str:
    if isinstance(error, UsageError):
        return str(error)
    if isinstance(error, SystemExit):
        return f"it called sys.exit({error.code!r}). Put that under `if __name__ == '__main__':`."
    return f"{type(error).__name__}: {error}"[:1000]
