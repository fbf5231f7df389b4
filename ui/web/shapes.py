"""The replies' shapes, for OpenAPI. They are derived from the domain's records, so the two cannot drift apart."""

import time
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin, get_type_hints

from pydantic import create_model

from ...domain.checks import Evidence, evidence_of
from ...domain.events import Event, Reverted
from ...domain.names import quoted
from ...domain.plain import plain
from ...domain.records import Call, DraftSummary, RunSummary, Status
from ...domain.states import ApproveMode, RequestKind, RunState
from ..present.actions import offers_branch, open_actions, open_questions
from ..present.advice import for_page
from ..present.checks import choice_words, offer_words
from ..present.diffs import Diff, judged, parse_diff, readable, stale_words, summary_words, totals
from ..present.effects import (
    Sentence,
    can_revert,
    folded_words,
    is_folded,
    origins,
    remark,
    revert_sentences,
    state_word,
)
from ..present.modes import CARRY_OUT, MEANINGS, offers_plan
from ..present.receipt import Layer, layers
from ..present.rewinds import Group, left_to_name, rewind_groups
from .markdown import tree

MODES = {mode.value: meaning for mode, meaning in MEANINGS.items()}


@dataclass(frozen=True)
class Verdict:
    command: str
    text: str
    passed: bool


@dataclass(frozen=True)
class Presentation:
    """What `present/` says about a status. The tables go by the id of an effect, or of a pending call."""

    layers: tuple[Layer, ...]
    actions: list[str]
    remarks: dict[str, str]
    origins: dict[str, str]
    revertible: list[str]
    names: dict[str, str]
    states: dict[str, str]
    caches: list[str]
    caches_line: str
    diffs: dict[str, Diff]
    totals: str
    stale: str
    unchecked: str
    """What to say once some of the pending request's hunks are left out."""
    rewind: tuple[Group, ...]
    left_to_name: tuple[str, ...]
    is_draft: bool
    """The pending approval is that of the thread's draft."""
    offers_branch: bool
    """It can be approved onto a new branch."""
    quoted_paths: dict[str, str]
    """How its diff spells the paths that need quotes."""
    checks: tuple[Verdict, ...]
    evidence: Evidence | None
    """The draft's checks, in the order in which they are shown."""
    outdated_check: bool
    """`resume` would run the required check again."""
    check_offer: str
    """The question whether to keep the model's test command, which is `suggested_check` in the call's `args`."""
    answer: list[Any] | None
    """The model's answer on a draft, as parsed Markdown."""
    carry_out: str | None
    """The task that carries out the plan which the run has ended with."""
    note: str | None
    """The status's note, without its advice for the command line."""


def status_json(status: Status) -> dict[str, Any]:
    pending = status.pending
    caches = [effect for effect in status.effects if is_folded(effect)]
    draft = status.draft
    checks = (pending.checks if pending else ()) or (draft.checks if draft else ())
    is_draft = bool(pending and pending.is_draft)
    since = pending and pending.since
    paths = {hunk.path for call in (pending.calls if pending else ()) for hunk in call.hunks}
    presentation = Presentation(
        layers=layers(status),
        actions=[*open_actions(status, time.time())],
        remarks={effect.id: text for effect in status.effects if (text := remark(effect))},
        origins=origins(status),
        revertible=[effect.id for effect in status.effects if can_revert(effect)],
        names={effect.id: effect.name for effect in status.effects if effect.name != effect.path},
        states={effect.id: word for effect in status.effects if (word := state_word(effect)) != effect.state},
        caches=[effect.id for effect in caches],
        caches_line=folded_words(caches) if caches else "",
        diffs={one.id: parse_diff(one.diff) for one in status.effects if one.diff}
        | ({draft.id: parse_diff(draft.diff)} if draft and draft.diff else {})
        | ({"folded": parse_diff(draft.folded)} if draft and draft.folded else {})
        | ({"since": readable(since.diff)} if since and since.diff else {})
        | {call.id: judged(call) for call in (pending.calls if pending else ()) if call.diff},
        totals=totals(pending) if pending else "",
        stale=stale_words(pending) if pending else "",
        unchecked=choice_words(pending) if pending else "",
        rewind=rewind_groups(status),
        left_to_name=left_to_name(status),
        is_draft=is_draft,
        offers_branch=bool(pending and offers_branch(pending)),
        quoted_paths={path: quoted(path) for path in paths if quoted(path) != path},
        checks=tuple(Verdict(one.command, one.verdict, one.current and one.exit_status == 0) for one in checks),
        evidence=evidence_of(checks) if is_draft or draft else None,
        outdated_check=bool(pending and pending.has_outdated_check),
        check_offer=offer_words(pending) if pending else "",
        answer=tree(pending.answer) if pending and is_draft and pending.answer else None,
        carry_out=CARRY_OUT if offers_plan(status) else None,
        note=status.note and for_page(status.note),
    )
    return status.to_json() | {"presentation": plain(presentation)}


def event_json(event: Event) -> dict[str, Any]:
    return event.to_json() | ({"sentences": plain(revert_sentences(event))} if isinstance(event, Reverted) else {})


@dataclass(frozen=True)
class Error:
    error: str


@dataclass(frozen=True)
class Upload:
    id: str


@dataclass(frozen=True)
class RequiredCheck:
    command: str | None


@dataclass(frozen=True)
class Result:
    call: Call
    result: str | None
    output: str
    diff: Diff | None


@dataclass(frozen=True)
class Edge:
    source: str
    target: str


@dataclass(frozen=True)
class Graph:
    nodes: tuple[str, ...]
    edges: tuple[Edge, ...]


@dataclass(frozen=True)
class Summary:
    """A thread without its calls and diffs, small enough to ask for every second."""

    thread: str
    workspace: str
    task: str
    state: RunState | None
    waits_for: RequestKind | None
    stale: bool
    current_checks: int
    """How many of the pending approval's checks are current."""
    owned: bool
    last_event: int
    updated_at: str
    title: str
    mode: ApproveMode
    request: str | None
    """The id of what it waits for."""
    started_at: str | None
    """Of the latest run."""
    draft: DraftSummary | None
    """While a draft waits for approval."""
    draft_words: list[str]
    """Its size, its check, that it is stale, and what it shares with other drafts. The last two may be empty."""

    @classmethod
    def of(cls, status: Status) -> Self:
        asked = open_questions(status)
        question = RequestKind.QUESTION if asked else None
        draft = status.draft and status.draft.summary
        return cls(
            thread=status.thread,
            workspace=status.workspace,
            task=status.run.task[:200] if status.run else "",
            state=status.run and status.run.state,
            waits_for=status.pending.kind if status.pending else question,
            stale=bool(status.pending and status.pending.stale),
            current_checks=sum(check.current for check in status.pending.checks) if status.pending else 0,
            owned=status.owned,
            last_event=status.last_event,
            updated_at=status.updated_at,
            mode=status.mode,
            title=status.title or "",
            request=status.pending.id if status.pending else asked[0].id if asked else None,
            started_at=status.run and status.run.started_at,
            draft=draft,
            draft_words=summary_words(draft) if draft else [],
        )


@dataclass(frozen=True)
class Overview:
    workspace: str
    threads: tuple[Summary, ...]
    mode: ApproveMode
    """Of a new thread that a person starts."""
    modes: dict[str, str]
    """What each mode means."""
    why: str
    """Why `mode` is that one. Empty for the default, `draft`."""
    plan_modes: tuple[ApproveMode, ...]
    """The modes in which a plan can be carried out, the default first."""


def shape(kind: Any) -> Any:
    """The type of what `plain` makes of a value of this type."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        union: Any = Union
        return union[tuple(map(shape, parts))]
    if origin in (tuple, list):
        return list[shape(parts[0])]
    if origin is dict:
        return dict[str, shape(parts[1])]
    return _model(kind) if is_dataclass(kind) else kind


@cache
def _model(record: Any) -> Any:
    hints = get_type_hints(record)
    public: dict[str, Any] = {
        field.name: (shape(hints[field.name]), ...) for field in fields(record) if not field.metadata.get("internal")
    }
    if issubclass(record, Event):
        public["type"] = (Literal[record.type], ...)
    if record is Error:
        public["advice"] = (str, "")
    if record is Reverted:
        public["sentences"] = (shape(list[Sentence]), ...)
    if record is Status:
        public["presentation"] = (shape(Presentation), ...)
    if record is RunSummary:
        return create_model(record.__name__, __base__=public.pop("run")[0], **public)
    return create_model(record.__name__, **public)
