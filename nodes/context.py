"""An owner's live objects. LangGraph passes this as `context`, which, unlike its config, is never stored."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from ..domain.messages import Model
from ..domain.options import Options
from ..domain.plain import stamp
from ..domain.records import Run
from ..domain.settings import Settings
from ..domain.states import ApproveMode, OwnerMode
from ..effects.draft.drafts import folder_of, upper_of
from ..effects.snapshots.recorder import Recorder
from ..ledger import calls
from ..ledger.database import Database
from ..ledger.owned import OwnedThread
from ..model.structured import ResponseFormat
from ..shell.support import Support, probe
from ..tools.external import External
from ..tools.gate import Policy
from ..tools.toolbox import Toolbox, knows_patches
from ..workspace.paths import Bounds
from .in_flight import InFlight
from .known_secrets import KnownSecrets
from .plan.history import History
from .shell.thread_sandbox import ThreadSandbox
from .stage.buffers import Buffers


class Provider(Protocol):
    """Gives the model and the user's tools that the thread's options name."""

    async def model(self) -> Model: ...

    def model_name(self) -> str: ...

    async def externals(self, workspace: str) -> Mapping[str, External]: ...


@dataclass(frozen=True)
class Context:
    thread: OwnedThread
    recorder: Recorder
    in_flight: InFlight
    provider: Provider
    mode: OwnerMode
    approves_all: bool
    """A chat's `--approve all`. It is never stored, so it ends with the chat, however that ends."""
    policy: Policy | None = None
    flags_given_at: str = field(default_factory=stamp)
    buffers: Buffers | None = None
    response_format: ResponseFormat | None = None
    histories: dict[str, History] = field(default_factory=dict[str, History])
    """Each agent's conversation."""
    safety_stops: dict[str, str | None] = field(default_factory=dict[str, str | None])
    """By run, what `endings.safety_stop` has read. Only the owner records one."""
    secrets: KnownSecrets = field(default_factory=KnownSecrets)

    @property
    def db(self) -> Database:
        return self.thread.db

    @property
    def settings(self) -> Settings:
        return self.thread.settings

    @property
    def options(self) -> Options:
        return self.thread.facts().thread.options

    def bounds(self, run: Run) -> Bounds:
        return Bounds.of(run.workspace, self.settings)

    def view(self, run: Run) -> Bounds:
        """The workspace as the model's tools see it, which is through the draft if there is one."""
        draft = self.thread.facts().thread.draft
        return replace(self.bounds(run), layer=upper_of(folder_of(self.settings.home, draft)) if draft else None)

    def support(self, run: Run) -> Support:
        """Where commands can be confined. Blocks."""
        return probe(self.settings.home, Path(run.workspace), self.settings.command_environment)

    def sandbox(self, run: Run) -> ThreadSandbox:
        known = self.in_flight.sandboxes
        if run.workspace not in known:
            known.setdefault(run.workspace, ThreadSandbox(self.settings, self.thread.id, Path(run.workspace)))
        return known[run.workspace]

    def approve_mode(self, run: Run) -> ApproveMode:
        if self.thread.facts().thread.draft:
            return ApproveMode.DRAFT
        in_chat = self.approves_all and not self.options.switched_since(self.flags_given_at)
        return ApproveMode.ALL if run.approve_all or in_chat else self.options.approve or ApproveMode.ASK

    async def toolbox(self, run: Run, agent: str) -> Toolbox:
        """The same in every mode, since the tools are part of the prefix that providers cache."""
        return Toolbox(
            await self.provider.externals(run.workspace),
            read_only=bool(self.options.read_only),
            depth=len(calls.lineage(self.db, agent)),
            with_async=self.settings.async_questions,
            with_patches=knows_patches(self.provider.model_name()),
        )
