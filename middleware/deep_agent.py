"""What deepagents expects of its own file middleware, which Interlock's replaces. Each part is followed, or refused."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

from deepagents.backends import CompositeBackend, FilesystemBackend, LocalShellBackend, StateBackend
from deepagents.backends.protocol import SandboxBackendProtocol
from deepagents.middleware.filesystem import FilesystemMiddleware
from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage

from ..domain.errors import UsageError
from .tools import OwnTool

_REPLACED = {"execute": "shell", "delete": "delete_file", "ls": "list_files", "glob": "list_files", "grep": "search"}
"""deepagents' tools that have another name in Interlock."""


class DeepFiles:
    """The files that deepagents names to the model: skills, memory, summarised history and huge results."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self.in_state: Any = FilesystemMiddleware(backend=StateBackend())
        """Keeps huge results in the agent's state. A backend on disk would put them in the workspace, unapproved."""
        self._places: dict[str, Any] = {}
        """A path of deepagents' own, and the file middleware of the backend that has it."""
        self.allows_patches = True
        """False if the agent guards or excludes a tool that writes, which `apply_patch` would get around."""

    def add_agent(self, guard: Any, given: Mapping[str, Any]) -> None:
        """`given` has the arguments of `create_deep_agent`. Raises `UsageError` for one that would not hold."""
        backend, declared = given["backend"], given["subagents"] or ()
        _check_backend(backend)
        _check_agent(guard, given, "The agent")
        _check_excluded(guard, given["_profile"].excluded_tools)
        for spec in declared:
            _check_sub_agent(guard, spec)
        asks: list[Mapping[str, Any]] = [spec.get("interrupt_on") or {} for spec in (given, *declared)]
        guarded = {name for each in asks for name, on in each.items() if on} | given["_profile"].excluded_tools
        self.allows_patches &= "apply_patch" in guarded or guarded.isdisjoint(
            ("write_file", "edit_file", "delete_file")
        )
        root = backend.artifacts_root.rstrip("/") if isinstance(backend, CompositeBackend) else ""
        places: list[Any] = [f"{root}/large_tool_results", f"{root}/conversation_history"]
        for spec in (given, *declared):
            places += [*(spec.get("skills") or ()), *(spec.get("memory") or ())]
            places += [path for one in spec.get("middleware", ()) for path in getattr(one, "sources", ())]
        paths = (place if isinstance(place, str) else place[0] for place in places)
        self._places |= dict.fromkeys(paths, FilesystemMiddleware(backend=backend))

    def with_real_path(self, request: ToolCallRequest) -> ToolCallRequest:
        args = dict(request.tool_call["args"])
        if (files := self._holder(args, request)) and (real := _on_disk(files.backend, args["path"])):
            args["path"] = real
        return request.override(tool_call={**request.tool_call, "args": args})

    async def read(self, request: ToolCallRequest, *, is_async: bool) -> ToolMessage | None:
        """Answers a `read_file` of one of these files that is not on disk. None for any other call."""
        args = request.tool_call["args"]
        files = request.tool_call["name"] == "read_file" and self._holder(args, request)
        if not files or _on_disk(files.backend, args["path"]):
            return None
        reader = next(tool for tool in files.tools if tool.name == "read_file")
        window = {name: args[name] for name in ("offset", "limit") if isinstance(args.get(name), int)}
        given = {"file_path": args["path"], "runtime": cast("Any", request).runtime, **window}
        return await reader.coroutine(**given) if is_async else reader.func(**given)

    def _holder(self, args: Mapping[str, Any], request: ToolCallRequest) -> Any:
        """The file middleware that has the call's path, or None if that is an ordinary one."""
        path = args.get("path")
        if not isinstance(path, str) or ".." in Path(path).parts or Path(path).is_relative_to(self._workspace):
            return None
        if path in request.state.get("files", ()):
            return self.in_state
        return next((one for place, one in self._places.items() if Path(path).is_relative_to(place)), None)

    def offloading(self, handler: Callable[[Any], Any], *, is_async: bool) -> Callable[[Any], Any]:
        """Interlock's own tools cut their results themselves."""
        wrap = self.in_state.awrap_tool_call if is_async else self.in_state.wrap_tool_call
        return lambda request: handler(request) if isinstance(request.tool, OwnTool) else wrap(request, handler)


def _on_disk(backend: Any, path: str) -> str | None:
    if isinstance(backend, CompositeBackend):
        for prefix, routed in backend.sorted_routes:
            if Path(path).is_relative_to(prefix):
                return _on_disk(routed, f"/{Path(path).relative_to(prefix)}")
        return _on_disk(backend.default, path)
    if isinstance(backend, FilesystemBackend):
        return str(backend.cwd / (path.lstrip("/") if backend.virtual_mode else path))
    return None


def _check_backend(backend: Any) -> None:
    runs_commands = backend.default if isinstance(backend, CompositeBackend) else backend
    if isinstance(runs_commands, SandboxBackendProtocol) and not isinstance(runs_commands, LocalShellBackend):
        raise UsageError(
            f"InterlockMiddleware runs commands on this machine, not in the backend {type(runs_commands).__name__}. "
            "Leave that backend out. To confine commands, give the middleware sandbox=True."
        )


def _check_agent(guard: Any, spec: Mapping[str, Any], who: str) -> None:
    if any(rule.mode != "allow" for rule in spec.get("permissions") or ()):
        raise UsageError(
            f"{who} has permissions, which Interlock's tools would not follow: a command can reach any path. "
            "Leave them out, and give InterlockMiddleware a policy, read_only=True or sandbox=True."
        )
    if any(one is not guard and _is_file_middleware(one, guard) for one in spec.get("middleware") or ()):
        raise UsageError(f"{who} has a second file middleware, which deepagents would drop. Give it only the guard.")
    asks: Mapping[str, Any] = spec.get("interrupt_on") or {}
    for theirs, ours in _REPLACED.items():
        if asks.get(theirs) and not asks.get(ours):
            raise UsageError(f'{who} has "{theirs}" in interrupt_on. Interlock\'s tool is "{ours}": name that.')


def _is_file_middleware(one: object, guard: Any) -> bool:
    return isinstance(one, FilesystemMiddleware | type(guard))


def _check_excluded(guard: Any, excluded: frozenset[str]) -> None:
    offered = {tool.name for tool in guard.tools}
    for theirs, ours in _REPLACED.items():
        if theirs in excluded and ours in offered - excluded:
            raise UsageError(f'The model\'s profile excludes "{theirs}". Interlock\'s tool is "{ours}": exclude that.')


def _check_sub_agent(guard: Any, spec: Mapping[str, Any]) -> None:
    who = f"The sub-agent {spec['name']}"
    if "runnable" in spec:
        node = getattr(spec["runnable"], "nodes", {}).get("tools")
        writer = getattr(getattr(node, "bound", None), "tools_by_name", {}).get("write_file")
        is_guarded = not getattr(getattr(writer, "func", None), "__module__", "").startswith("deepagents.")
    else:
        is_guarded = "graph_id" in spec or spec.get("mode") == "fork" or guard in spec.get("middleware", ())
    if not is_guarded:
        raise UsageError(
            f"{who} would keep deepagents' file tools, outside Interlock's approvals and undo. "
            'Give it the same InterlockMiddleware as the agent: "middleware": [guard]'
        )
    _check_agent(guard, spec, who)
