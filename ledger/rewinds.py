"""Takes runs out of the conversation, and puts them back. A row's `rewound` is the number of the order that hid it."""

from collections.abc import Sequence

from ..domain.caches import is_cache
from ..domain.events import Rewound
from ..domain.states import IN_PLACE, EffectChange
from ..domain.text import some_of
from . import drafts, effects, inbox, requests, reverts, runs
from .database import Database
from .reverts import Order
from .store import Tx

_SINCE = "SELECT id FROM runs WHERE thread = ? AND seq >= (SELECT seq FROM runs WHERE id = ?)"


def hide(tx: Tx, order: Order) -> None:
    """Hides the order's run and all later ones, with their summaries and the notices about them."""
    db, name, later = tx.db, tx.thread, runs.since(tx.db, tx.thread, order.run)
    for run in later:
        requests.withdraw(tx, run.id)  # questions that were left open
    since = (name, name, order.run)
    db.run(f"UPDATE runs SET rewound = ? WHERE thread = ? AND rewound IS NULL AND id IN ({_SINCE})", order.seq, *since)
    db.run(
        f"UPDATE messages SET hidden = 1, rewound = ? WHERE thread = ? AND hidden = 0 AND (run IN ({_SINCE})"
        " OR (run IS NULL AND role IN ('user', 'assistant') AND seq > ?))",
        order.seq,
        *since,
        start_of_previous(db, name, order.run),
    )
    db.run(
        "UPDATE inbox SET state = 'withdrawn', rewound = ? WHERE thread = ? AND state = 'accepted' AND mode IS NULL"
        f" AND run IN ({_SINCE})",
        order.seq,
        *since,
    )
    if staying := still_in_place(db, [run.id for run in later]):
        told = f"The user took the conversation back to this point. These later changes are still in place: {staying}."
        inbox.notify(tx, told, run=order.run, about=_about(order.seq))
    if (taken := drafts.taken_from_before(db, [run.id for run in later])) is not None:
        told = "The draft that you had at this point was applied later, and is closed."
        if taken:
            told += f" These paths were then taken back, with any change that you had made there: {some_of(taken, 60)}."
        inbox.notify(tx, told, run=order.run, about=_about(order.seq))
    _finish(tx, order, [run.id for run in later if not run.rewound], redo=False)


def unhide(tx: Tx, order: Order) -> None:
    """The runs return to their place, so before any that began since the rewind."""
    db, by = tx.db, (tx.thread, order.takes_back)
    back = [row["id"] for row in db.all("SELECT id FROM runs WHERE thread = ? AND rewound = ? ORDER BY seq", *by)]
    db.run(  # a summary that was written since would replace the returning messages without having seen them
        "UPDATE messages SET hidden = 1 WHERE thread = ? AND role = 'summary' AND seq > ?", *by
    )
    db.run("UPDATE runs SET rewound = NULL WHERE thread = ? AND rewound = ?", *by)
    db.run("UPDATE messages SET hidden = 0, rewound = NULL WHERE thread = ? AND rewound = ?", *by)
    db.run("UPDATE inbox SET state = 'accepted', rewound = NULL, wakes = 0 WHERE thread = ? AND rewound = ?", *by)
    inbox.drop_notices(tx, about=_about(order.takes_back))
    reverts.set_state(tx, order.takes_back, "taken_back")
    _finish(tx, order, back, redo=True)


def _finish(tx: Tx, order: Order, moved: Sequence[str], *, redo: bool) -> None:
    reverts.set_state(tx, order.seq, "done")
    tx.context_tokens = 0  # unknown until the next request
    tx.emit(Rewound(run=order.run, runs=moved, redo=redo))


def _about(order: int | None) -> str:
    return f"rewind {order}"


def start_of_previous(db: Database, thread: str, run: str) -> int:
    """A caller's graph may put messages that belong to no run just before a task. This run's come after this number."""
    sql = "SELECT MAX(seq) FROM runs WHERE thread = ? AND seq < (SELECT seq FROM runs WHERE id = ?)"
    return db.value(sql, thread, run) or 0


def still_in_place(db: Database, run_ids: Sequence[str]) -> str:
    """The effects of these runs that were not reverted, as a list for the model."""
    listed = (effect for run in run_ids for effect in effects.of_run(db, run) if effect.state in IN_PLACE)
    kinds = {EffectChange.REMOTE: "the remote operation ", EffectChange.GIT: "in git, "}
    names = (kinds.get(effect.change, "") + effect.name for effect in listed if not is_cache(effect.path or ""))
    return some_of(list(dict.fromkeys(names)), 60)
