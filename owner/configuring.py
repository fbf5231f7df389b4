"""Checks the arguments that `Harness`, `create_graph` and the middleware share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..domain.errors import UsageError
from ..domain.messages import Model
from ..domain.options import (
    EndpointSource,
    Options,
    Program,
    checked_api,
    checked_check,
    checked_effort,
    checked_endpoint,
    digest_of_file,
)
from ..domain.settings import Settings, load_settings
from ..domain.states import ApproveMode
from .config import HarnessConfig

if TYPE_CHECKING:
    from ..tools.external import External
    from ..tools.gate import Policy

Paths = Sequence[str | Path] | None


def make_config(
    workspace: str | Path | None,
    *,
    model: object = None,
    base_url: str | None = None,
    api: str | None = None,
    effort: str | None = None,
    approve: str | None = None,
    read_only: bool | None = None,
    sandbox: bool | None = None,
    allow_network: bool | None = None,
    check: str | None = None,
    tools: Sequence[object] = (),
    tool_files: Paths = None,
    mcp_files: Paths = None,
    mcp_servers: Mapping[str, Any] | None = None,
    policy: "Policy | None" = None,
    move_threads: bool = False,
    home: str | Path | None = None,
    settings: Settings | None = None,
) -> HarnessConfig:
    if approve not in (None, *ApproveMode):
        raise UsageError(f"--approve is {approve!r}. It must be ask, draft, edits, plan or all.")
    if policy is not None and not callable(policy):
        raise UsageError("policy must be a function that takes a Proposed, and returns Allow(), Ask(), Deny() or None.")
    flags = Options(
        model=(model.strip() or None) if isinstance(model, str) else None,
        base_url=checked_endpoint(base_url, "--base-url") if base_url else None,
        endpoint_source=EndpointSource.FLAG if base_url else None,
        api=checked_api(api, "--api") if api else None,
        api_from_flag=True if api else None,
        effort=checked_effort(effort, "--effort") if effort else None,
        approve=ApproveMode(approve) if approve else None,
        read_only=read_only,
        sandbox=sandbox,
        allow_network=allow_network,
        tool_files=_absolute(tool_files),
        mcp_files=_absolute(mcp_files),
        tool_digests=_digests(tool_files),
        mcp_digests=_digests(mcp_files),
        needs=Program.POLICY if policy else None,
    )
    return HarnessConfig(
        settings or load_settings(home=home),
        flags,
        None if workspace is None else Path(workspace).expanduser().resolve(),
        None if isinstance(model, str | None) else _model(model),
        tuple(map(_tool, tools)),
        mcp_servers or {},
        move_threads,
        policy,
        required_check=None if check is None else checked_check(check),
    )


def _model(model: Any) -> Model:
    if hasattr(model, "reply"):
        return model
    if not hasattr(model, "bind_tools"):
        raise UsageError(
            f"model is a {type(model).__name__}. Give a model's name, a LangChain chat model, "
            "or an object with Interlock's reply(prompt, listener) method."
        )
    from ..model.langchain import LangChainModel

    return LangChainModel(model)


def _tool(tool: Any) -> "External":
    if hasattr(tool, "spec"):
        return tool
    if not hasattr(tool, "tool_call_schema"):
        raise UsageError(f"tools holds {tool!r:.80}, which is no tool. Put Interlock's or LangChain's @tool above it.")
    from ..tools.langchain import LangChainTool

    return LangChainTool(tool)


def _absolute(paths: Paths) -> tuple[str, ...] | None:
    return None if paths is None else tuple(str(Path(path).expanduser().resolve()) for path in paths)


def _digests(paths: Paths) -> tuple[str, ...] | None:
    return None if paths is None else tuple(map(digest_of_file, _absolute(paths) or ()))
