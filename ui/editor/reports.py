"""Interlock's own words in the conversation, as Markdown: receipts, effects and questions."""

from collections.abc import Sequence

from ...domain.markdown import check_list, code, escaped, fenced
from ...domain.records import Effect, Request, RunSummary, Status
from ...domain.text import one_line, some_of
from ..present.actions import next_actions
from ..present.advice import for_editor
from ..present.diffs import parse_diff
from ..present.effects import conflict_words, folded_words, is_folded, not_restored, origins, remark, state_word
from ..present.receipt import layers
from ..present.words import MAX_LISTED

_DIFF_CHARS = 1_000_000

APPROVAL_WAITS = "An approval is waiting. Send /resume, or any message, and it is offered again."
DRAFT_STAYS = "The draft stays for the next task. /review puts it up for approval as it stands, and /discard ends it."
REVIEW_WAITS = "Nothing was taken back. Look with /diff, then /keep or /revert. A new task keeps these changes."


def _paragraphs(*parts: str | None) -> str:
    return "\n\n".join(filter(None, parts))


def question(request: Request, *, blocking: bool) -> str:
    text = "  \n".join(escaped(line) for line in (request.text or "").splitlines())
    options = "\n".join(f"{number}. {escaped(option)}" for number, option in enumerate(request.options, 1))
    how = "Your next message is the answer" if blocking else "The run goes on meanwhile. Answer with /answer"
    return _paragraphs(f"**Question:** {text}", options, how + (": a number, or your own words." if options else "."))


def _effect(effect: Effect) -> str:
    remarks = "; ".join(filter(None, [None if effect.path else effect.name, remark(effect)]))
    line = f"- {code(effect.name if effect.path else effect.id)}: {effect.change}, {state_word(effect)}"
    return f"{line} ({escaped(remarks)})" if remarks else line


def _effects(effects: Sequence[Effect]) -> str:
    caches, rest = ([effect for effect in effects if is_folded(effect) is folded] for folded in (True, False))
    more = [f"- and {len(rest) - MAX_LISTED:,} more"] if rest[MAX_LISTED:] else []
    return "\n".join([*map(_effect, rest[:MAX_LISTED]), *more, *([f"- {folded_words(caches)}"] if caches else [])])


def _not_covered(status: Status) -> str | None:
    paths = status.run.not_covered if status.run else ()
    return f"Not covered: {some_of([*map(code, paths)], MAX_LISTED)}" if paths else None


def stop(status: Status) -> str:
    """The receipt and the effects of a run that is stopping or cancelled."""
    run, receipt = status.run, status.receipt
    if run is None or receipt is None:
        return ""
    why = run.cause.short + (f" ({run.cause.reason})" if run.cause.reason else "") if run.cause else ""
    confirmed = run.state.over and receipt.stop_confirmed_at
    return _paragraphs(
        f"**{'Run cancelled' if confirmed else 'The stop is not confirmed'}.** {escaped(why)}.",
        "\n".join(f"{number}. {layer.name}: {layer.text}." for number, layer in enumerate(layers(status), 1)),
        *(f"Still running: {code(survivor)}" for survivor in receipt.survivors[:MAX_LISTED]),
        _effects(status.effects),
        _not_covered(status),
        *map(escaped, receipt.notes),
        DRAFT_STAYS if status.draft else None,
        REVIEW_WAITS if "revert" in next_actions(status) else None,
    )


def review(status: Status, *, reverted: bool) -> str:
    """How the effects stand after a decision on them."""
    revert = status.revert if reverted else None
    if revert is None:
        return _paragraphs(_effects(status.effects), status.note and escaped(for_editor(status.note, status.thread)))
    return _paragraphs(
        _effects(status.effects),
        *(escaped(one.text) for one in not_restored(revert)[:MAX_LISTED]),
        f"**{conflict_words(revert)}**" if revert.conflicts else None,
        "/redo takes this back." if revert.changed and not revert.redo else None,
        status.note and escaped(for_editor(status.note, status.thread)),
    )


def earlier_run(summary: RunSummary) -> str:
    heading = f"The latest run has nothing to undo. This earlier one has: {code(one_line(summary.run.task, 200))}"
    return _paragraphs(heading, _effects(summary.effects))


def diffs(status: Status) -> str:
    origin_of = origins(status)
    parts, room = [_effects(status.effects) or "The latest run has no effects.", _not_covered(status)], _DIFF_CHARS
    if status.draft and status.draft.diff:
        shown = fenced(status.draft.diff[:_DIFF_CHARS], "diff") + f"\n\n{check_list(status.draft.checks)}"
        parts += ["The draft so far. None of this is in the workspace yet:", shown]
    for effect in status.effects:
        if (room := room - len(effect.diff or "")) < 0:
            parts.append(f"The rest is too long to show here. See: {code(f'interlock diff {status.thread}')}")
            break
        if effect.diff and not is_folded(effect):
            heading = f"{code(effect.name)} {origin_of.get(effect.id, '')}".rstrip()
            totals = parse_diff(effect.diff)
            parts += [f"{heading} (+{totals.added:,} −{totals.removed:,}):", fenced(effect.diff, "diff")]
    return _paragraphs(*parts)
