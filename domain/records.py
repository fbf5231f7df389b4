"""What the ledger knows about a thread. `Status.to_json()` is the JSON of the command line and the HTTP API."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from . import patches
from .causes import Cause
from .checks import Check, Doubt
from .comments import Comment
from .messages import Usage
from .options import Options
from .plain import INTERNAL, plain
from .states import (
    Action,
    Aftermath,
    ApproveMode,
    CallState,
    Confinement,
    EffectChange,
    EffectState,
    JobKind,
    MessageState,
    Pause,
    RequestKind,
    RequestState,
    RunState,
    SendMode,
)

MAIN = ""
"""The `agent` of everything that no sub-agent did. A sub-agent goes by the id of the call that started it."""
APPLY_DRAFT = "apply_draft"
"""The tool of the call that Interlock itself makes to put a draft up for approval."""
APPLY_PATCH = "apply_patch"
EDIT_TOOLS = ("edit_file", "write_file", "delete_file", APPLY_PATCH)


def paths_in(tool: str, args: Mapping[str, Any]) -> list[str]:
    """The paths that a call's arguments name, as the model wrote them."""
    if tool == APPLY_PATCH:
        return patches.paths(text) if isinstance(text := args.get("input"), str) else []
    return [path] if isinstance(path := args.get("path"), str) else []


@dataclass(frozen=True)
class Thread:
    id: str
    workspace: str
    host: str
    host_name: str
    options: Options
    updated_at: str
    run: str | None
    owner: str | None
    """Stays set when an owner dies; an owner that leaves in order clears it."""
    owner_heard: bool
    worker_heard: bool
    controls: int
    acknowledged: int
    start_next: bool
    """Once the latest run is over, what waits in the inbox may start another."""
    compact: bool
    deleting: bool
    last_event: int
    context_tokens: int
    draft: str | None = None
    """The id of its open draft."""


@dataclass(frozen=True)
class Receipt:
    """The evidence for a stop, one fact for each layer."""

    dispatch_closed_at: str
    stop_requested_at: str | None
    stop_confirmed_at: str | None
    survivors: tuple[str, ...]
    late_results: int
    not_covered: tuple[str, ...]
    notes: tuple[str, ...]
    """The limits of what was confirmed, as sentences."""
    abandoned: bool


@dataclass(frozen=True)
class Run:
    id: str
    state: RunState
    generation: int
    task: str
    answer: str | None
    started_at: str
    ended_at: str | None
    usage: Usage
    cause: Cause | None
    not_covered: tuple[str, ...]
    """Paths whose changes could not be seen or saved."""
    thread: str = field(metadata=INTERNAL)
    workspace: str = field(metadata=INTERNAL)
    receipt: Receipt | None = field(metadata=INTERNAL)
    pause: Pause | None = field(metadata=INTERNAL)
    approve_all: bool = field(metadata=INTERNAL)
    budget_s: float | None = field(metadata=INTERNAL)
    aftermath: Aftermath = field(metadata=INTERNAL)
    hurry: bool = field(metadata=INTERNAL)
    stop_attempts: int = field(metadata=INTERNAL)
    rewound: bool = False
    """A rewind has taken it out of the model's view."""


@dataclass(frozen=True)
class ProposedHunk:
    """The smallest part of a proposed diff that can be approved alone."""

    id: str
    """Its request's id, a dot, and its number in that request."""
    path: str
    diff: str


@dataclass(frozen=True)
class Call:
    id: str
    tool: str
    args: Mapping[str, Any]
    state: CallState
    cause: Cause | None
    background: bool
    diff: str | None
    thread: str
    run: str
    agent: str
    started_at: str | None
    exit_status: int | None
    note: str | None
    """What a person should know before deciding, such as a syntax error that an edit brings."""
    in_flight: bool
    confinement: Confinement | None
    action: Action | None = field(metadata=INTERNAL)
    """Set when the call is staged."""
    stage: str | None = field(metadata=INTERNAL)
    request: str | None = field(metadata=INTERNAL)
    cleared: bool = field(metadata=INTERNAL)
    """A person or the policy has allowed it."""
    answered: bool = field(metadata=INTERNAL)
    """The model's one result for it exists."""
    job: JobKind | None = field(metadata=INTERNAL)
    stop: Cause | None = field(metadata=INTERNAL)
    """Someone has asked for this one call to end."""
    wants_background: bool = field(metadata=INTERNAL)
    lost: bool = field(metadata=INTERNAL)
    """It was in flight when its owner died."""
    flaw: str | None = field(metadata=INTERNAL)
    """Why its arguments could not be read."""
    output_read: int = field(default=0, metadata=INTERNAL)
    """How many bytes of its output the model has been given."""
    edited: bool = False
    """A person changed `args` when approving it."""
    hunks: tuple[ProposedHunk, ...] = ()
    """Only among the calls of a pending approval."""
    drafted: bool = False
    """Its confinement is the draft, so it changes nothing in the workspace."""
    networked: bool = field(default=False, metadata=INTERNAL)
    """It was confined, but could reach a host or a port outside."""
    needs: tuple[str, ...] = ()
    """What approving it grants: those of its needs that were not granted yet, with real paths."""
    required: bool = False
    """It is the project's required check, which Interlock runs. The model did not make this call."""

    @property
    def escalates(self) -> bool:
        return self.tool == "shell" and bool(self.args.get("escalate"))

    @property
    def working(self) -> bool:
        """Running in the foreground, and not just waiting for someone else."""
        return self.in_flight and not self.background and self.action not in (Action.WAIT, Action.DELEGATE, Action.ASK)

    @property
    def paths(self) -> list[str]:
        return paths_in(self.tool, self.args)

    @property
    def title(self) -> str:
        """The tool and its main argument, in one short line. It is the model's text: escape it to show it."""
        if self.tool == APPLY_DRAFT:
            return f"draft of {self.args.get('summary', 'the task')}"
        tool = "check" if self.required else self.tool[:80]
        keys = ("command", "pattern", "path", "question", "task", "job", "id", "glob")
        subject = next((value for key in keys if isinstance(value := self.args.get(key), str)), "")
        subject = subject or ", ".join(self.paths)
        first, more, _ = subject.strip().partition("\n")
        return f"{tool} {first[:120]}{' …' if more or len(first) > 120 else ''}".rstrip()

    def to_json(self) -> dict[str, Any]:
        return plain(self)


@dataclass(frozen=True)
class DraftSummary:
    """A draft that waits for approval, as a list of threads shows it."""

    files: int
    """Those in folded folders included."""
    added: int
    removed: int
    check: str
    """The required one: `passed`, `failed` or `not_run`."""
    stale: bool | None
    overlaps: Mapping[str, tuple[str, ...]]
    """By thread, the paths that other waiting drafts of the workspace change too."""


@dataclass(frozen=True)
class Patch:
    data: bytes
    """For `git apply`. Empty if no file has changed."""
    notes: tuple[str, ...] = ()
    """The changes that it does not hold, as sentences."""


@dataclass(frozen=True)
class DraftView:
    id: str
    diff: str | None = None
    """Filled in by `diff` only, and only on the workspace's host."""
    checks: tuple[Check, ...] = ()
    folded: str | None = None
    """The diff of the files in its folded folders, as far as `diff` was asked to open those."""
    summary: DraftSummary | None = None
    """Only in a list of threads, and only while the draft waits for approval."""


@dataclass(frozen=True)
class Revision:
    """How a proposal differs from the last one that was rejected, commented on or approved in part."""

    request: str
    """That last one."""
    diff: str
    """From the files that it proposed to those that are proposed now."""
    comments: tuple[Comment, ...]
    """Those that were sent with it, at their places in the files that are proposed now."""


@dataclass(frozen=True)
class Request:
    id: str
    kind: RequestKind
    calls: tuple[Call, ...]
    state: RequestState
    thread: str
    run: str
    text: str | None
    """A question's text."""
    options: tuple[str, ...]
    answer: str | None
    """For a draft, the model's answer. For a question, the person's."""
    stale: bool | None = False
    """A file has changed since the preview. None where the workspace cannot be seen, as from another host."""
    stale_paths: tuple[str, ...] = ()
    left_out: tuple[str, ...] = field(default=(), metadata=INTERNAL)
    """The hunks that an approval left out."""
    reason: str | None = field(default=None, metadata=INTERNAL)
    """Why it did."""
    revise: bool = field(default=False, metadata=INTERNAL)
    """They stay in the draft, for the model to work on."""
    comments: tuple[Comment, ...] = ()
    """They go to the model with the decision."""
    since: Revision | None = None
    narrowed: bool = field(default=False, metadata=INTERNAL)
    """The calls' proposals now hold the chosen hunks alone."""
    checks: tuple[Check, ...] = ()
    """For a draft, the commands that ran in it."""
    hidden: tuple[str, ...] = ()
    """For a draft, the repository's secret files that its commands could not see."""

    @property
    def needs(self) -> tuple[str, ...]:
        return tuple(need for call in self.calls for need in call.needs)

    @property
    def is_draft(self) -> bool:
        return any(call.tool == APPLY_DRAFT for call in self.calls)

    @property
    def has_outdated_check(self) -> bool:
        """The user's files have changed since the required check ran, so `resume` runs it again."""
        latest = [check for check in self.checks if check.required][-1:]
        return any(check.doubt == Doubt.WORKSPACE_CHANGED for check in latest)

    @property
    def suggested_check(self) -> str | None:
        """The test command that the model used, in the one approval that offers to keep it as the required check."""
        return self.calls[0].args.get("suggested_check") if self.is_draft else None


@dataclass(frozen=True)
class Effect:
    id: str
    path: str | None
    change: EffectChange
    state: EffectState
    revertible: bool
    calls: tuple[str, ...]
    only_when_named: bool
    """It may be the user's own work, or the only copy of something that a command moved here."""
    note: str | None
    """Why it is in this state, or what a remote operation was."""
    actions: tuple[str, ...] = ()
    """The hooks of a remote operation's tool: cancel, lookup, compensate."""
    diff: str | None = None
    """Filled in by `diff` and `review` only."""
    title: str | None = None
    """A change to git's state, in git's words."""
    folder: bool = False
    git_path: str | None = field(default=None, metadata=INTERNAL)
    """The path under which the changes behind a git effect are recorded."""

    @property
    def key(self) -> str:
        """How a decision or a `Revert` names it."""
        return self.path or self.id

    @property
    def name(self) -> str:
        """What to show."""
        return self.title or (self.path and self.path + "/" * self.folder) or self.note or self.id


@dataclass(frozen=True)
class FileChange:
    """A text file's whole content on both sides of one call. None means that there was no file."""

    path: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class InboxMessage:
    id: str
    text: str
    mode: SendMode
    state: MessageState
    handed_back: bool = False
    """It was withdrawn because the run that it was to steer was rolled back."""


@dataclass(frozen=True)
class Question:
    id: str
    text: str
    options: tuple[str, ...]
    answer: str | None
    state: RequestState


@dataclass(frozen=True)
class Revert:
    """How a revert or a redo went. Effects go by their path, and git and remote ones by their id."""

    redo: bool
    changed: tuple[str, ...]
    conflicts: Mapping[str, str]
    left: Mapping[str, str]
    """Effects that were passed over on purpose, each with the reason."""
    removed: tuple[str, ...] = ()
    """Those among `changed` that no longer exist. The others were restored."""
    titles: Mapping[str, str] = field(default_factory=dict[str, str])
    """What to show for the ids of git and remote effects."""
    blocked: bool = False
    """Nothing was tried, as when git was locked. It does not count as one of the two tries of a conflict."""
    already: tuple[str, ...] = ()
    """Effects that were found as the revert would have left them, so that nothing was written."""
    harmless: tuple[str, ...] = ()
    """Those among `left` that nobody needs back: tool caches, and new folders that hold other files."""

    @property
    def incomplete(self) -> bool:
        """Something that changed was not restored."""
        return bool(self.conflicts or self.left.keys() - self.harmless)


@dataclass(frozen=True)
class RunSummary:
    """A run with what it changed, as `runs` lists it."""

    run: Run
    effects: tuple[Effect, ...]
    expired: bool
    """Its snapshots were freed, so its files can no longer be taken back."""

    def to_json(self) -> dict[str, Any]:
        return plain(self.run) | {"effects": plain(self.effects), "expired": self.expired}


@dataclass(frozen=True)
class Rewind:
    """What a rewind did, what it would do, or what the redo of one did. Effects go by the name that is shown."""

    to: str
    files: bool
    conversation: bool
    redo: bool
    dry_run: bool
    hidden: tuple[str, ...]
    """The runs that leave the model's view, or with `redo` come back into it."""
    restored: tuple[str, ...]
    removed: tuple[str, ...]
    git: tuple[str, ...]
    """The changes to git's state that are taken back, or with `redo` made again."""
    conflicts: Mapping[str, str]
    left: Mapping[str, str]
    only_when_named: tuple[str, ...]
    """The ids of the effects among `left` that `review` reverts when it is given them."""
    incomplete: bool = False
    """Something that changed was not restored."""


@dataclass(frozen=True)
class Grants:
    """What is open to a thread's confined commands."""

    thread: tuple[str, ...] = ()
    repository: tuple[str, ...] = ()
    """Known only on the workspace's host."""
    network: bool = False
    """`--allow-network` gives them the whole network."""


@dataclass(frozen=True)
class Status:
    thread: str
    workspace: str
    run: Run | None
    """None only for a conversation in which nothing has been said yet."""
    pending: Request | None
    calls: tuple[Call, ...]
    effects: tuple[Effect, ...]
    receipt: Receipt | None
    inbox: tuple[InboxMessage, ...]
    questions: tuple[Question, ...]
    revert: Revert | None
    """The latest revert or redo of this run."""
    model: str | None
    host: str
    owned: bool
    """A live process drives the thread."""
    node: str | None
    """The graph's node that the run is in, or will enter next."""
    context_tokens: int
    """The size of the latest model request, as the provider counted it."""
    last_event: int
    """Events up to this number are reflected here."""
    updated_at: str
    note: str | None = None
    """What else the reader should know: that a cancel came too late, or what the run waits for.

    One that names next steps is an `Advised`.
    """
    due: bool = field(default=False, metadata=INTERNAL)
    """The run is over, but an owner has more to do: a message to start a run with, or a compaction."""
    driven: bool = field(default=False, metadata=INTERNAL)
    """The call that returned this status became the thread's owner, and did not just leave a decision for one."""
    cost_usd: float | None = None
    """Of all the thread's runs. None unless the price of every request is known."""
    draft: DraftView | None = None
    rewind: Rewind | None = None
    """Only in what `rewind` returns, and the `redo` of one."""
    title: str | None = None
    """The start of the thread's first task, on one line."""
    mode: ApproveMode = ApproveMode.ASK
    """What runs unasked."""
    grants: Grants = Grants()
    switched_at: str | None = field(default=None, metadata=INTERNAL)
    """When a person last switched the mode."""

    @property
    def not_all_restored(self) -> bool:
        return any(done and done.incomplete for done in (self.revert, self.rewind))

    @property
    def left_draft(self) -> bool:
        """A draft is open and no run works in it, so `review` can put it up for approval."""
        return bool(self.draft and self.run and (self.run.state.over or self.run.state is RunState.ORPHANED))

    def to_json(self) -> dict[str, Any]:
        return plain(self)
