"""The arguments that `Harness`, `create_graph` and the middleware share.

They override a thread's stored options, which override the settings.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..domain.advice import Advice, Do
from ..domain.errors import UsageError
from ..domain.messages import Model
from ..domain.options import (
    DEFAULT_EFFORT,
    EndpointSource,
    Options,
    Program,
    checked_api,
    checked_check,
    checked_effort,
    checked_endpoint,
    digest_of_file,
)
from ..domain.plain import stamp
from ..domain.settings import IN_DRAFT_OF, Settings, load_settings
from ..domain.states import Api, ApproveMode
from . import endpoints

if TYPE_CHECKING:
    from ..model.endpoint import Endpoint
    from ..model.structured import ResponseFormat
    from ..nodes.stage.buffers import ReadBuffer
    from ..tools.external import External
    from ..tools.gate import Policy

Paths = Sequence[str | Path] | None
_NO_MODEL = """No model is set. Name one with --model or INTERLOCK_MODEL, for example:
  OpenAI     export OPENAI_API_KEY=... INTERLOCK_MODEL=gpt-6.2-sol
  Anthropic  export ANTHROPIC_API_KEY=... INTERLOCK_MODEL=claude-sonnet-5-5
  Ollama     export OPENAI_BASE_URL=http://localhost:11434/v1 INTERLOCK_MODEL=gemma4 INTERLOCK_CONTEXT_TOKENS=64000
             and start it with: OLLAMA_CONTEXT_LENGTH=64000 ollama serve
Then try again."""


@dataclass(frozen=True)
class HarnessConfig:
    settings: Settings
    flags: Options
    workspace: Path | None
    """None for the current folder."""
    model: Model | None
    tools: "Sequence[External]"
    mcp_servers: Mapping[str, Any]
    move_threads: bool = False
    policy: "Policy | None" = None
    more_tools: "Mapping[str, External] | None" = None
    """The middleware's: the only tools beside the built-in ones. It adds to them while it runs."""
    read_buffer: "ReadBuffer | None" = None
    response_format: "ResponseFormat | None" = None
    given_at: str = field(default_factory=stamp)
    serving: bool = False
    """`--approve all` covers every run that this process drives, as in a chat."""
    for_person: bool = False
    """A person starts this harness's threads and watches them, which changes their default mode."""
    required_check: str | None = None
    """`--check`. Empty means that the repository is to have none."""
    check_kept_for: set[str] = field(default_factory=set[str])

    def keep_check(self, workspace: str) -> None:
        """Stores `--check` for the repository, once: a later change by a person then stands."""
        if self.required_check is not None and workspace not in self.check_kept_for:
            from ..tools.required_check import RequiredCheck

            RequiredCheck(self.settings, workspace).set(self.required_check)
            self.check_kept_for.add(workspace)

    def mode_flag(self, kept: Options) -> ApproveMode | None:
        """`--approve`, unless the thread's mode was switched after it was given."""
        return None if kept.switched_since(self.given_at) else self.flags.approve

    def can_drive(self, kept: Options) -> bool:
        return kept.needs in (None, self.flags.needs)

    def here(self) -> str:
        try:
            return str(self.workspace or Path.cwd().resolve())
        except OSError as error:
            raise UsageError("The current folder has been deleted. Change to another, or name one with -C.") from error

    def complete(self, kept: Options) -> Options:
        """What a thread keeps from the moment that it is first driven."""
        options = kept.over(self.settings.defaults).over(Options(approve=ApproveMode.ASK))
        if self.model is not None:
            return replace(options, model=kept.model, base_url=kept.base_url)
        if not kept.base_url:
            return endpoints.with_default_endpoint(self.settings, options)
        return replace(options, base_url=checked_endpoint(kept.base_url, "The endpoint"))

    def with_flags(self, kept: Options) -> Options:
        """What a thread keeps once this harness's flags are applied."""
        return endpoints.with_flags(kept, replace(self.flags, approve=self.mode_flag(kept)).lasting())

    def api_of(self, options: Options) -> Api:
        return endpoints.api_of(self.settings, options if options.base_url else self.complete(options))

    def endpoint(self, options: Options) -> "Endpoint":
        from ..model.endpoint import Endpoint

        if not options.model:
            raise UsageError(_NO_MODEL, advice=[Advice(Do.CHECK_SETUP), Advice(Do.DEMO)])
        settings, effort = self.settings, options.effort or self.settings.effort
        allowed = endpoints.credentials(settings, options, self.flags.base_url)
        return Endpoint(
            options.model,
            base_url=options.base_url,
            key=allowed.key,
            api=self.api_of(options),
            key_name=allowed.key_name,
            effort=None if effort == DEFAULT_EFFORT else effort,
            max_output_tokens=settings.max_output_tokens,
            extra_body=settings.extra_body,
            extra_headers=allowed.headers,
            stall_s=settings.stall_s,
            send_reasoning=settings.send_reasoning,
            key_note=allowed.note,
        )

    def check_workspace(self, workspace: str) -> None:
        if not os.path.isdir(workspace):
            raise UsageError(
                f"The workspace {workspace} is gone, or is no folder. Put it back.",
                advice=[Advice(Do.NAME_WORKSPACE, "FOLDER")],
            )
        if Path(workspace).is_relative_to(self.settings.home):
            raise UsageError(f"The workspace {workspace} lies in Interlock's state folder. Name another with -C.")
        self.refuse_inside_try(workspace)

    def refuse_inside_try(self, workspace: str) -> None:
        """There, what is written to the workspace would go to a draft, and be reported as real."""
        covered = self.settings.environment.get(IN_DRAFT_OF)
        if covered and os.path.commonpath([os.path.abspath(covered), workspace]) in (covered, workspace):
            raise UsageError(f"This shell sees a draft in place of {covered}. Leave it first, with `exit`.")

    def check(self, options: Options, workspace: str) -> None:
        """Raises `UsageError` for whatever would keep a run from working, before anything has changed."""
        self.check_workspace(workspace)
        if self.model is None:
            self.endpoint(options)
        if options.sandbox:
            from ..shell.support import probe

            if fault := probe(self.settings.home, Path(workspace), self.settings.command_environment).sandbox:
                raise UsageError(f"--sandbox cannot be used here. {fault}")
        if options.tool_files or options.mcp_files or self.tools:
            from .toolsets import function_tools, server_configs

            function_tools(self.tools, options, workspace)
            server_configs(self.settings, self.mcp_servers, options, workspace)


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
