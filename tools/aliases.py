"""Turns a call in the words of another agent, such as Claude Code, Codex or OpenCode, into one of Interlock's.

Only the model's history keeps the call as it was written. Everything else stores, shows and judges the result.
"""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, create_model

from ..domain import patches
from ..domain.errors import CallError
from ..domain.messages import ModelCall, Reply
from ..model.values import as_list, parse_object
from .builtin import ApplyPatch, ListFiles, Search, Shell, SubAgent, Tool
from .command_parts import UnclearError, parts, syntax_tree
from .toolbox import BY_NAME

if TYPE_CHECKING:
    from tree_sitter import Node

_JOB = ("job", "job_id", "task_id", "shell_id", "bash_id", "session_id")
_ALIASES = {
    "path": ("file_path", "filePath", "absolute_path", "target_file", "filename", "file", "dir_path", "directory"),
    "old": ("old_string", "oldString", "old_str", "old_text", "oldText"),
    "new": ("new_string", "newString", "new_str", "new_text", "newText"),
    "all": ("replace_all", "replaceAll"),
    "content": ("file_text", "contents"),
    "input": ("patch", "patchText", "patch_text"),
    "offset": ("start_line",),
    "pattern": ("query", "regex"),
    "glob": ("include", "pattern"),
    "context": ("-C",),
    "command": ("cmd",),
    "workdir": ("cwd", "working_directory", "dir_path", "directory"),
    "timeout_ms": ("timeoutMs",),
    "background": ("run_in_background", "is_background"),
    "job": _JOB[1:],
    "id": _JOB,
    "text": ("chars",),
    "task": ("prompt",),
}
_CONVERTED: Mapping[type[Tool], tuple[str, ...]] = {Shell: ("workdir", "timeout_ms")}
"""Arguments that a tool takes only to turn them into its own."""
_HARMLESS = ("description", "explanation", "justification", "yield_time_ms", "max_output_tokens", "prefix_rule")
"""They change nothing about what a call does."""
_AS_USUAL: Mapping[type[Tool], Mapping[str, tuple[object, ...]]] = {
    Shell: {
        "sandbox_permissions": ("use_default",),
        "with_escalated_permissions": (False,),
        "dangerouslyDisableSandbox": (False,),
        "login": (True, False),
        "tty": (False,),
        "shell": ("bash", "/bin/bash"),
    },
    Search: {"output_mode": ("content",), "-n": (True, False), "-i": (False,)},
    ListFiles: {"recursive": (True,)},
    SubAgent: {"subagent_type": ("general-purpose", "general")},
}
"""Values that ask for what the tool does anyway."""
_ESCALATING = {
    "sandbox_permissions": "require_escalated",
    "with_escalated_permissions": True,
    "dangerouslyDisableSandbox": True,
}
_PATCH_COMMANDS = ("apply_patch", "applypatch")
_HERE_DOCUMENT = re.compile(r"\s*+([^\n]*?)<<-?[ \t]*(['\"]?)([\w-]+)\2[ \t]*\r?\n")
_IN_ANOTHER_SHELL = re.compile(r"""\s*+(?:[\w/]*/)?(?:ba|z)?sh +(?:-l +)?-l?c +(['"])(.*)\1""", re.DOTALL)
_ESCAPED = {'"': re.compile(r'\\([$`"\\])'), "'": re.compile(r"""'(?:\\'|"'")(')""")}
"""By the quote that is open. The group is the character that is meant."""
_PARSED_CHARACTERS = 200_000


def with_own_names(reply: Reply, workspace: str) -> Reply:
    return replace(reply, calls=tuple(_normalised_call(call, workspace) for call in reply.calls))


def _normalised_call(call: ModelCall, workspace: str) -> ModelCall:
    if call.cut_off or call.tool not in BY_NAME or (given := parse_object(call.arguments)) is None:
        return call
    try:
        tool, args = normalised(call.tool, given, workspace)
    except CallError as error:
        return replace(call, flaw=str(error))
    same = (tool, args) == (call.tool, given)
    return call if same else replace(call, tool=tool, arguments=json.dumps(args), as_written=call)


def normalised(name: str, given: Mapping[str, Any], workspace: str) -> tuple[str, dict[str, Any]]:
    """A built-in tool's name and arguments. What is unknown stays, for the tool to refuse. Raises `CallError`."""
    tool, args = BY_NAME[name], dict(given)
    if is_foreign := not args.keys() <= tool.model_fields.keys():
        args = _renamed(tool, {key: value for key, value in args.items() if value is not None})
        usual = _AS_USUAL.get(tool, {})
        args = {key: value for key, value in args.items() if key not in _HARMLESS and value not in usual.get(key, ())}
    if tool is Search:
        _convert_search(args)
    if tool is ApplyPatch and isinstance(text := args.get("input"), str) and _HERE_DOCUMENT.match(text):
        args["input"] = _patch_in(f"apply_patch {text}" if text.startswith("<<") else text) or text
    if tool is not Shell:
        return name, args
    _convert_timeout(args, is_foreign=is_foreign or isinstance(args.get("command"), list))
    for key in [key for key, value in _ESCALATING.items() if args.get(key) == value]:
        del args[key]
        args.setdefault("escalate", given.get("justification") or given.get("description") or "It gave no reason.")
    return _command_or_patch(args, workspace)


@cache
def _reader(tool: type[Tool]) -> type[BaseModel]:
    """A model with the tool's arguments, each of which also goes by its aliases. It checks no values."""
    names = (*tool.model_fields, *_CONVERTED.get(tool, ()))
    fields: dict[str, Any] = {
        name: (Any, Field(None, validation_alias=AliasChoices(name, *_aliases(tool, name)))) for name in names
    }
    return create_model(tool.name, __config__=ConfigDict(extra="allow"), **fields)


def _aliases(tool: type[Tool], name: str) -> list[str]:
    return [alias for alias in _ALIASES.get(name, ()) if alias not in tool.model_fields]


def _renamed(tool: type[Tool], given: dict[str, Any]) -> dict[str, Any]:
    if not all(map(str.isascii, given)):
        return given
    read = _reader(tool).model_validate(given)
    args = {name: value for name, value in read if value is not None}
    for name in _reader(tool).model_fields:
        for alias in _aliases(tool, name):  # pydantic takes the first name that is there, and leaves the others
            if alias in args and args.pop(alias) != args[name]:
                first = next(one for one in (name, *_aliases(tool, name)) if one in given)
                raise CallError(f"`{first}` and `{alias}` mean the same, but their values differ. Give only `{name}`.")
    return args


def _convert_search(args: dict[str, Any]) -> None:
    if args.get("output_mode") == "files_with_matches" and args.setdefault("files_only", True):
        del args["output_mode"]
    if args.get("-i") is True and isinstance(args.get("pattern"), str):
        del args["-i"]
        args["pattern"] = f"(?i){args['pattern']}"


def _convert_timeout(args: dict[str, Any], *, is_foreign: bool) -> None:
    """Other agents count `timeout` in milliseconds. Whole thousands are read so beside their names, or from 60,000."""
    timeout: Any = args.get("timeout")
    milliseconds = args.get("timeout_ms")
    if _is_number(timeout) and timeout % 1000 == 0 and (is_foreign or timeout >= 60_000):
        args["timeout"] = timeout // 1000
    if _is_number(milliseconds):
        seconds = args.pop("timeout_ms") / 1000
        if timeout not in (None, seconds, milliseconds):
            raise CallError("`timeout` and `timeout_ms` differ. Give only `timeout`, in seconds.")
        args["timeout"] = seconds


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < 1e12


def _command_or_patch(args: dict[str, Any], workspace: str) -> tuple[str, dict[str, Any]]:
    command, folder = args.get("command"), args.get("workdir", ".")
    if (words := as_list(command)) and all(isinstance(word, str) for word in words):
        command = _script(words)
    if not (isinstance(command, str) and isinstance(folder, str) and command.strip()):
        return Shell.name, args
    args.pop("workdir", None)
    is_here = os.path.normpath(os.path.join(workspace, folder)) == workspace
    if (patch := _patch_in_another_shell(command) or _patch_in(command)) is not None:
        return ApplyPatch.name, {"input": patch if is_here else patches.under(folder, patch)}
    return Shell.name, args | {"command": command if is_here else _in_folder(folder, command)}


def _in_folder(folder: str, command: str) -> str:
    """No part of the command runs if the folder cannot be entered. Allow rules can judge the forms with `&&`."""
    enter = f"cd {shlex.quote('./' + folder if folder.startswith('-') else folder)}"
    if not re.search(r"[;\n]|\|\||(?<![&>])&(?![&>])", command):
        return f"{enter} && {command}"
    try:
        parts(command)
    except UnclearError:  # it might close a parenthesis around it
        return f"{enter} || exit\n{command}"
    return f"{enter} && (\n{command}\n)"


def _script(words: list[str]) -> str:
    """A command that was given as a program and its arguments."""
    if len(words) == 3 and os.path.basename(words[0]) in ("bash", "sh") and words[1] in ("-c", "-lc"):
        return words[2]
    if len(words) == 2 and words[0] in _PATCH_COMMANDS:
        return f"{words[0]} <<'END_OF_THE_PATCH'\n{words[1]}"
    return words[0] if len(words) == 1 else shlex.join(words)


def _patch_in_another_shell(command: str) -> str | None:
    """The patch of `bash -lc "apply_patch <<'EOF' ..."`. Nothing in it is expanded."""
    if not (found := _IN_ANOTHER_SHELL.fullmatch(command.rstrip())):
        return None
    quote, script = found.groups()
    if (patch := _patch_in(_ESCAPED[quote].sub(r"\1", script))) is None:
        return None
    if quote in _ESCAPED[quote].sub("", script).strip().partition("\n")[2]:
        raise CallError("Nothing was run: bash would remove quotes from this patch. Send it without `bash -c`.")
    return patch


def _patch_in(command: str) -> str | None:
    """The patch of `[cd DIR &&] apply_patch <<'EOF'`. Raises `CallError` for one that is given in any other way."""
    if not any(name in command for name in _PATCH_COMMANDS):
        return None
    if (start := _HERE_DOCUMENT.match(command)) and (folder := _patch_folder(start[1])) is not None:
        # tree-sitter would also end the document at an indented word, which is a kept line of the patch.
        patch, *rest = re.split(rf"(?m)^{start[3]}[ \t\r]*$", command[start.end() :], maxsplit=1)
        if not "".join(rest).strip():
            return patches.under(folder, patch) if folder else patch
    tree = syntax_tree(command[:_PARSED_CHARACTERS].encode(errors="replace"))
    if patches.BEGIN in command and any(name in _PATCH_COMMANDS for name in _command_names(tree)):
        raise CallError(
            "Nothing was run. apply_patch is not a program here, so it must be the whole command: "
            "apply_patch <<'EOF', the patch, and EOF, with at most `cd DIR &&` before it. Send other commands apart."
        )
    return None


def _patch_folder(head: str) -> str | None:
    """The folder if this is `cd DIR && apply_patch`, and an empty one for a bare `apply_patch`."""
    try:
        found = parts(head)
    except UnclearError:
        return None
    match found:
        case [(name,)] if name in _PATCH_COMMANDS and head.strip() == name:
            return ""
        case [("cd", str(folder)), (name,)] if name in _PATCH_COMMANDS and re.search(rf"&&\s*{name}\s*$", head):
            return None if folder.startswith("-") or not folder.isprintable() else folder
        case _:
            return None


def _command_names(root: "Node") -> Iterator[str]:
    ahead = [root]
    while ahead:
        node = ahead.pop()
        ahead += node.children
        if node.type == "command_name":
            yield (node.text or b"").decode(errors="replace")
