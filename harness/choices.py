"""What the person who made this `Harness` chose, laid over what a thread keeps and over the settings."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..domain.errors import UsageError
from ..domain.messages import Model
from ..domain.options import OPENAI_ENDPOINT, Options, checked_endpoint
from ..domain.settings import Settings

if TYPE_CHECKING:
    from ..model.endpoint import Endpoint
    from ..tools.external import External

_NO_MODEL = """No model is set. Name one with --model or INTERLOCK_MODEL, for example:
  OpenAI  export OPENAI_API_KEY=... INTERLOCK_MODEL=gpt-5
  Ollama  export OPENAI_BASE_URL=http://localhost:11434/v1 INTERLOCK_MODEL=qwen3
Then check it with `interlock doctor`. To see Interlock work without a model: interlock demo"""


@dataclass(frozen=True)
class Choices:
    settings: Settings
    flags: Options
    workspace: Path | None
    """None for the current folder."""
    model: Model | None
    tools: "Sequence[External]"
    mcp_servers: Mapping[str, Any]

    def here(self) -> str:
        try:
            return str(self.workspace or Path.cwd().resolve())
        except OSError as error:
            raise UsageError("The current folder has been deleted. Change to another, or name one with -C.") from error

    def complete(self, kept: Options) -> Options:
        """What a thread keeps from the moment that it is first driven."""
        options = kept.over(self.settings.defaults)
        if self.model is not None:
            return replace(options, model=kept.model, base_url=kept.base_url)
        return replace(options, base_url=checked_endpoint(options.base_url or OPENAI_ENDPOINT, "The endpoint"))

    def endpoint(self, options: Options) -> "Endpoint":
        from ..model.endpoint import Endpoint

        if not options.model:
            raise UsageError(_NO_MODEL)
        key, named, note = self.settings.key, self.settings.named_endpoint, ""
        if key and named and options.base_url not in (named, self.flags.base_url):
            key = None
            note = (
                f"The key was held back, because this thread uses {options.base_url} and the environment now names "
                "another endpoint. Say with --base-url which one to use."
            )
        if not key and options.base_url == OPENAI_ENDPOINT:
            raise UsageError(
                note or "No key is set. Set OPENAI_API_KEY, or name another endpoint with OPENAI_BASE_URL."
            )
        return Endpoint(
            options.model,
            base_url=options.base_url,
            key=key,
            stall_s=self.settings.stall_s,
            send_reasoning=self.settings.send_reasoning,
            key_note=note,
        )

    def check_workspace(self, workspace: str) -> None:
        if not os.path.isdir(workspace):
            raise UsageError(
                f"The workspace {workspace} is gone, or is no folder. Put it back, or name another with -C."
            )
        if Path(workspace).is_relative_to(self.settings.home):
            raise UsageError(f"The workspace {workspace} lies in Interlock's state folder. Name another with -C.")

    def check(self, options: Options, workspace: str) -> None:
        """Raises `UsageError` for whatever would keep a run from working, before anything has changed."""
        self.check_workspace(workspace)
        if self.model is None:
            self.endpoint(options)
        if options.sandbox or options.rehearse:
            from ..shell.sandbox import probe

            support = probe()
            if fault := support.sandbox or (support.overlay if options.rehearse else None):
                raise UsageError(f"{'--sandbox' if support.sandbox else '--rehearse'} cannot be used here. {fault}")
        if options.tool_files or options.mcp_files or self.tools:
            from .toolsets import check_tools

            check_tools(self, options, workspace)
