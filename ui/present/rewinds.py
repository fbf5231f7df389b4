"""What to say about a thread's runs, about a rewind, and about the files that a revert left for a person to name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from ...domain.caches import is_cache
from ...domain.records import RunSummary, Status
from ...domain.states import EffectChange, EffectState
from ...domain.text import some_of
from .effects import can_revert
from .words import MAX_LISTED, counted


@dataclass(frozen=True)
class Group:
    """A heading, with the names that it is about."""

    tone: Literal["plain", "warning", "failure"]
    heading: str
    names: tuple[str, ...] = ()


def changes_of(summary: RunSummary) -> str:
    """What a run changed and what has become of that, in one line."""
    listed = summary.effects
    reverted = sum(effect.state in (EffectState.REVERTED, EffectState.COMPENSATED) for effect in listed)
    marks = ["reverted" if reverted == len(listed) else f"{reverted:,} reverted"] * bool(reverted)
    marks += ["snapshots freed"] * (summary.expired and bool(listed)) + ["rewound"] * summary.run.rewound
    names = some_of(_folded([effect.name for effect in listed]), 5) or "no changes"
    return f"{names} ({', '.join(marks)})" if marks else names


def _folded(names: Sequence[str]) -> list[str]:
    shown = [name for name in names if not is_cache(name)]
    return shown + [f"{counted(len(names) - len(shown), 'file')} in tool caches"] * (len(shown) < len(names))


def rewind_groups(status: Status) -> tuple[Group, ...]:
    return tuple(_groups(status))


def _groups(status: Status) -> Iterator[Group]:
    if (done := status.rewind) is None:
        return
    headings = ("Would restore", "Would remove", "Would leave") if done.dry_run else ("Restored", "Removed", "Left")
    for heading, names in zip(headings, (done.restored, done.removed), strict=False):
        if names:
            yield Group("plain", f"{heading}:", _some(_folded(names)))
    if done.git:
        verb = "done again" if done.redo else "would take back" if done.dry_run else "taken back"
        yield Group("plain", f"In git, {verb}:", _some(done.git))
    if done.left:
        yield Group("warning", f"{headings[2]} in place:", _some([f"{k}: {why}" for k, why in done.left.items()]))
    if done.conflicts:
        names = _some([f"{name}: {why}" for name, why in done.conflicts.items()])
        yield Group("failure", f"{headings[2]} as found, {counted(len(done.conflicts), 'conflict')}:", names)
    if not (done.restored or done.removed or done.git or done.left or done.conflicts):
        yield Group("plain", "No file would change." if done.dry_run else "No file was changed.")
    runs = counted(len(done.hidden), "run")
    if not done.hidden:
        yield Group("plain", "The conversation stays as it is.")
    elif done.redo:
        yield Group("plain", f"The model sees {runs} again.")
    else:
        yield Group("plain", f"The model {'would no longer see' if done.dry_run else 'no longer sees'} {runs}.")


def _some(names: Sequence[str]) -> tuple[str, ...]:
    return (*names[:MAX_LISTED], *[f"… and {len(names) - MAX_LISTED:,} more"] * (len(names) > MAX_LISTED))


def left_to_name(status: Status) -> tuple[str, ...]:
    """The ids of the effects that the revert passed over because they may be the user's own. `review` takes them."""
    if status.rewind:
        return () if status.rewind.dry_run else status.rewind.only_when_named
    left = status.revert.left if status.revert else ()
    local = (effect for effect in status.effects if effect.change is not EffectChange.REMOTE)
    return tuple(effect.id for effect in local if effect.key in left and can_revert(effect))
