"""One owner's model and tools. They are made when first needed, and kept for as long as the options stay the same."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ..domain.errors import ModelError, UsageError
from ..domain.messages import Model
from ..domain.options import Options
from ..domain.tasks import start_thread
from ..ledger.owned import OwnedThread
from ..shell.commands import Shell
from ..tools.external import External
from .config import HarnessConfig

if TYPE_CHECKING:
    from ..tools.mcp.client import Servers
    from ..tools.mcp.config import ServerState


class ModelAndTools:
    def __init__(self, config: HarnessConfig, thread: OwnedThread, shell: Shell) -> None:
        self._config, self._thread, self._shell = config, thread, shell
        self._models: dict[Options, Model] = {}
        self._loading = asyncio.Lock()
        self._loaded_for: object = None
        self._functions: Mapping[str, External] = {}
        self._servers: Servers | None = None

    async def model(self) -> Model:
        if self._config.model is not None:
            return self._config.model
        kept = self._thread.facts().thread.options
        if kept not in self._models:
            try:
                self._models[kept] = self._config.endpoint(self._config.complete(kept))
            except UsageError as error:
                raise ModelError(str(error)) from error
        return self._models[kept]

    def model_name(self) -> str:
        if self._config.model is not None:
            return getattr(self._config.model, "name", "")
        return self._thread.facts().thread.options.over(self._config.settings.defaults).model or ""

    async def externals(self, workspace: str) -> Mapping[str, External]:
        if self._config.more_tools is not None:
            return self._config.more_tools
        options = self._thread.facts().thread.options.over(self._config.settings.defaults)
        wanted = (options.tool_files, options.mcp_files, options.read_only, workspace)
        async with self._loading:
            if wanted != self._loaded_for:
                await self._disconnect()
                self._functions = await self._load(options, workspace)
                self._loaded_for = wanted
            functions, servers = self._functions, self._servers
        if not (functions or servers):
            return {}
        from .toolsets import offered

        if servers:
            await servers.refresh()
            self._thread.say_once(*servers.problems)
        tools, problems = offered(functions, servers.by_server() if servers else ())
        self._thread.say_once(*problems)
        return tools

    def server_states(self) -> "Mapping[str, ServerState]":
        return self._servers.states() if self._servers else {}

    async def _load(self, options: Options, workspace: str) -> Mapping[str, External]:
        """Starts the servers, and returns the user's functions."""
        config = self._config
        named = config.tools or config.mcp_servers or config.settings.mcp_servers or options.tool_files
        if not (named or options.mcp_files or os.path.lexists(Path(workspace, ".mcp.json"))):
            return {}
        from .toolsets import function_tools, server_configs

        try:
            functions = await start_thread(lambda: function_tools(config.tools, options, workspace))
            configs, problems = await start_thread(
                lambda: server_configs(config.settings, config.mcp_servers, options, workspace)
            )
        except UsageError as error:
            self._thread.say_once(f"Your own tools are not available. {error}")
            return {}
        self._thread.say_once(*problems)
        if not configs or options.read_only:  # no MCP tool counts as only reading
            return functions
        from ..tools.mcp.client import Servers

        environment = config.settings.command_environment
        self._servers = await Servers.connect(configs, shell=self._shell, cwd=Path(workspace), environment=environment)
        return functions

    async def _disconnect(self) -> None:
        servers, self._servers = self._servers, None
        if servers:
            await servers.aclose()

    async def aclose(self) -> None:
        await self._disconnect()
        for model in self._models.values():
            await model.aclose()
