"""What to say about an effect, and about a revert."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ...domain import events
from ...domain.caches import is_cache
from ...domain.records import EDIT_TOOLS, Effect, Revert, Status
from ...domain.states import EffectChange, EffectState
from ...domain.text import some_of
from .words import counted

_NAMED = 20


@dataclass(frozen=True)
class Sentence:
    tone: Literal["done", "left", "conflict"]
    text: str


def can_revert(effect: Effect) -> bool:
    if effect.state in (EffectState.REVERTED, EffectState.COMPENSATED):
        return False
    return "compensate" in effect.actions if effect.change is EffectChange.REMOTE else effect.revertible


def state_word(effect: Effect) -> str:
    if effect.state is EffectState.REVERTED and effect.path:
        return "untouched" if effect.note else "removed" if effect.change is EffectChange.CREATED else "restored"
    return effect.state.value


def is_folded(effect: Effect) -> bool:
    """Tool caches are shown as one line, unless one needs attention."""
    return bool(effect.path and is_cache(effect.path) and effect.state is not EffectState.CONFLICT)


def folded_words(caches: Sequence[Effect]) -> str:
    return f"{counted(len(caches), 'file')} in tool caches: {', '.join(dict.fromkeys(map(state_word, caches)))}"


def remark(effect: Effect) -> str:
    """Why the effect is in its state, or what limits its revert. Empty if there is nothing to add."""
    if effect.change is EffectChange.REMOTE:
        return f"its tool can: {', '.join(effect.actions)}" if effect.actions else "cannot be taken back"
    if effect.note:
        return effect.note
    if not effect.revertible:
        return "beyond undo" if effect.title else "not saved, so it cannot be reverted"
    if effect.only_when_named and effect.state is not EffectState.REVERTED:
        return "may be your own work, or an only copy, so reverted only when named"
    return ""


def origins(status: Status) -> dict[str, str]:
    """A caption for each effect that a scan found, by id. A scan cannot tell who wrote a file."""
    scanned = {call.id for call in status.calls if call.tool not in EDIT_TOOLS}
    return {
        effect.id: "may be your own work" if effect.only_when_named else "changed while the command ran"
        for effect in status.effects
        if effect.change is not EffectChange.REMOTE and scanned.intersection(effect.calls)
    }


def _shown(path: str) -> str:
    return "./" if path == "." else path


def revert_sentences(revert: Revert | events.Reverted) -> list[Sentence]:
    """What a revert or a redo did, by name, and then what it did not."""
    removed = set(revert.removed)
    caches = {key for key in revert.changed if key not in revert.titles and is_cache(key)}
    files = [key for key in revert.changed if key not in revert.titles and key not in caches]
    groups = {
        "Restored": [_shown(path) for path in files if path not in removed],
        "Removed": [path for path in files if path in removed],
        "Done again" if revert.redo else "Taken back": [revert.titles[k] for k in revert.changed if k in revert.titles],
        "Needed no change": [revert.titles.get(key, _shown(key)) for key in revert.already if not is_cache(key)],
        "Also": [f"{counted(len(caches), 'file')} in tool caches"] if caches else [],
    }
    done = [Sentence("done", f"{verb}: {some_of(names, _NAMED)}.") for verb, names in groups.items() if names]
    return [*(done or [Sentence("done", "Nothing was restored or removed.")]), *not_restored(revert)]


def not_restored(revert: Revert | events.Reverted) -> list[Sentence]:
    """One sentence for each reason."""
    by_reason: dict[Sentence, list[str]] = {}
    for key, why in {**revert.left, **revert.conflicts}.items():
        reason = Sentence("conflict" if key in revert.conflicts else "left", why)
        by_reason.setdefault(reason, []).append(revert.titles.get(key, _shown(key)))
    return [
        Sentence(why.tone, f"Not restored: {some_of(names, _NAMED)} ({why.text}).") for why, names in by_reason.items()
    ]


def conflict_words(revert: Revert) -> str:
    return f"{counted(len(revert.conflicts), 'conflict')}: left as found, for you to settle."
