"""Each fence on its own, raced both ways. The tests in tests/harness race them in a whole run."""

from contextlib import closing

import pytest

from interlock import Cause, CauseCode, call, calls
from interlock.domain.errors import OwnershipLostError
from interlock.domain.options import Options
from interlock.domain.states import Action, CallState, RunState
from interlock.ledger import calls as call_rows
from interlock.ledger import fences, lifecycle, locks, messages, runs, stops, threads
from interlock.ledger.store import Ledger

CANCEL = Cause.of(CauseCode.CANCELLED_BY_USER)


@pytest.fixture
def ledger(tmp_path, database_url):
    with closing(Ledger(tmp_path / "state", database_url)) as ledger:
        threads.create(ledger, "t", str(tmp_path), Options())
        with ledger.write("t") as tx:
            lifecycle.take_over(tx, "first")
            messages.add_reply(tx, lifecycle.begin_run(tx, "go"), "", 1, calls(call("shell", command="true")))
        yield ledger


@pytest.fixture
def tx(ledger):
    with ledger.write("t") as tx:
        yield tx


def staged(tx, request=None):
    (proposed,) = call_rows.unanswered(tx.db, "t")
    call_rows.stage(tx, [proposed.id], Action.SHELL, request=request)
    return proposed.id


def test_a_call_is_dispatched_once(tx):
    call_id = staged(tx)
    assert [fences.dispatch(tx, [call_id], 1) for _ in range(2)] == [True, False]


def test_a_call_that_nobody_approved_is_not_dispatched(tx):
    assert not fences.dispatch(tx, [staged(tx, request="q")], 1)


def test_nothing_is_dispatched_or_asked_after_a_cancel(tx):
    call_id = staged(tx)
    assert fences.admits(tx.db, tx.run, "", 1)
    assert [stops.accept_cancel(tx, tx.run, CANCEL) for _ in range(2)] == [True, False]
    assert not fences.dispatch(tx, [call_id], 1) and not fences.admits(tx.db, tx.run, "", 1)


def test_an_old_generation_can_neither_dispatch_nor_commit(tx):
    call_id = staged(tx)
    runs.raise_generation(tx)
    assert not fences.dispatch(tx, [call_id], 1) and fences.dispatch(tx, [call_id], 2)
    assert not fences.commit_result(tx, call_id, 1, CallState.DONE, "old")
    assert not messages.add_reply(tx, tx.run, "", 1, calls())


@pytest.mark.parametrize("cancel_first", [True, False])
def test_a_result_counts_only_before_the_cancel(tx, cancel_first):
    fences.dispatch(tx, [call_id := staged(tx)], 1)
    if cancel_first:
        stops.accept_cancel(tx, tx.run, CANCEL)
    assert fences.commit_result(tx, call_id, 1, CallState.DONE, "result") is not cancel_first
    stops.accept_cancel(tx, tx.run, CANCEL)
    assert runs.get(tx.db, tx.run).receipt.late_results == cancel_first
    assert (call_rows.late_result if cancel_first else call_rows.result)(tx.db, call_id) == "result"


@pytest.mark.parametrize("cancel_first", [True, False])
def test_a_run_either_completes_or_is_cancelled(tx, cancel_first):
    steps = [lambda: stops.accept_cancel(tx, tx.run, CANCEL), lambda: lifecycle.complete(tx, tx.run)]
    assert [step() for step in (steps if cancel_first else steps[::-1])] == [True, False]
    assert runs.state(tx.db, tx.run) is (RunState.STOPPING if cancel_first else RunState.COMPLETED)


def test_an_owner_that_was_replaced_writes_nothing(ledger):
    with ledger.write("t") as tx:
        lifecycle.take_over(tx, "second")
    with pytest.raises(OwnershipLostError), ledger.write("t", owner="first"):
        pass
    assert runs.get(ledger.db, tx.run).generation == 2


def test_a_thread_has_one_lock_and_looking_does_not_take_it(ledger):
    lock = locks.try_lock(ledger.home, "t")
    assert locks.try_lock(ledger.home, "t") is None and locks.is_locked(ledger.home, "t")
    lock.release()
    assert not locks.is_locked(ledger.home, "t")
    locks.try_lock(ledger.home, "t").release()


@pytest.mark.parametrize("text", ["nul\0", "caf\udce9", '\x1e\x1fjson:"marked"', "100% ?", "北京"])
def test_any_text_comes_back_as_it_was_stored(tx, text):
    messages.add(tx, tx.run, "other", "user", text)
    assert messages.after(tx.db, "t", "other", 0)[0][1].text == text
