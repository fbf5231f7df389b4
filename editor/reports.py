"""Interlock's own words in the conversation, as Markdown: receipts, effects and questions."""

from collections.abc import Iterator, Sequence

from ..domain.origins import origins
from ..domain.records import Effect, Receipt, Request, Status
from ..domain.states import EffectState, RequestKind
from .markdown import code, escaped, fenced

_LISTED = 200
_DIFF_CHARS = 1_000_000

APPROVAL_WAITS = "An approval is waiting. Send /resume, or any message, and it is offered again."
REVIEW_WAITS = "Nothing was taken back. Look with /diff, then /keep or /revert. A new task keeps these changes."


def _paragraphs(*parts: str | None) -> str:
    return "\n\n".join(filter(None, parts))


def question(request: Request, *, blocking: bool) -> str:
    text = "  \n".join(escaped(line) for line in (request.text or "").splitlines())
    options = "\n".join(f"{number}. {escaped(option)}" for number, option in enumerate(request.options, 1))
    how = "Your next message is the answer" if blocking else "The run goes on meanwhile. Answer with /answer"
    return _paragraphs(f"**Question:** {text}", options, how + (": a number, or your own words." if options else "."))


def _effect(effect: Effect) -> str:
    remarks = [escaped(effect.note)] if effect.note else []
    if effect.path and not effect.revertible:
        remarks.append("not saved, so it cannot be reverted")
    elif effect.only_when_named and not effect.note and effect.state is not EffectState.REVERTED:
        remarks.append("may be your own change, so reverted only when named")
    line = f"- {code(effect.path or effect.id)}: {effect.change}, {effect.state}"
    return f"{line} ({'; '.join(remarks)})" if remarks else line


def _effects(effects: Sequence[Effect]) -> str:
    more = [f"- and {len(effects) - _LISTED:,} more"] if effects[_LISTED:] else []
    return "\n".join([*map(_effect, effects[:_LISTED]), *more])


def _not_covered(status: Status) -> str | None:
    paths = status.run.not_covered if status.run else ()
    more = f", and {len(paths) - _LISTED:,} more" if paths[_LISTED:] else ""
    return f"Not covered: {', '.join(map(code, paths[:_LISTED]))}{more}" if paths else None


def _layers(receipt: Receipt, effects: int, *, closed: bool) -> Iterator[str]:
    late = f"{receipt.late_results} refused, and kept as evidence" if receipt.late_results else "none"
    yield "1. New work: closed; nothing more can start."
    yield f"2. In flight: {'confirmed gone' if receipt.stop_confirmed_at else '**NOT confirmed stopped**'}."
    yield f"3. Late results: {late}{'' if closed else ' so far'}."
    yield f"4. Effects: {(effects or 'none seen') if closed else 'not final until the stop is confirmed'}."


def stop(status: Status) -> str:
    """The receipt and the effects of a run that is stopping or cancelled."""
    run, receipt = status.run, status.receipt
    if run is None or receipt is None:
        return ""
    why = run.cause.short + (f" ({run.cause.reason})" if run.cause.reason else "") if run.cause else ""
    confirmed = run.state.over and receipt.stop_confirmed_at
    return _paragraphs(
        f"**{'Run cancelled' if confirmed else 'The stop is not confirmed'}.** {escaped(why)}.",
        "\n".join(_layers(receipt, len(status.effects), closed=run.state.over)),
        *(f"Still running: {code(survivor)}" for survivor in receipt.survivors[:_LISTED]),
        _effects(status.effects),
        _not_covered(status),
        *map(escaped, receipt.notes),
        REVIEW_WAITS if status.pending and status.pending.kind is RequestKind.REVIEW else None,
    )


def review(status: Status, *, reverted: bool) -> str:
    """How the effects stand after a decision on them."""
    revert = status.revert if reverted else None
    if revert is None:
        return _paragraphs(_effects(status.effects), status.note and escaped(status.note))
    said = {(effect.path or effect.id, effect.note) for effect in status.effects}
    reasons = [(key, why) for key, why in {**revert.left, **revert.conflicts}.items() if (key, why) not in said]
    return _paragraphs(
        _effects(status.effects),
        *(f"{code(key)}: {escaped(why)}" for key, why in reasons[:_LISTED]),
        f"**Conflicts: {len(revert.conflicts)}.** They were left as found, for you to settle."
        if revert.conflicts
        else "",
        "/redo takes this back." if revert.changed and not revert.redo else None,
        status.note and escaped(status.note),
    )


def diffs(status: Status) -> str:
    origin_of = origins(status)
    parts, room = [_effects(status.effects) or "The latest run has no effects.", _not_covered(status)], _DIFF_CHARS
    for effect in status.effects:
        if (room := room - len(effect.diff or "")) < 0:
            parts.append(f"The rest is too long to show here. See: {code(f'interlock diff {status.thread}')}")
            break
        if effect.diff:
            heading = f"{code(effect.path or effect.id)} {origin_of.get(effect.id, '')}".rstrip()
            parts += [f"{heading}:", fenced(effect.diff, "diff")]
    return _paragraphs(*parts)
