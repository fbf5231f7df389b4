"""Calls to the user's own tools and MCP servers, and the operations that they leave elsewhere.

An operation is recorded before it is sent. Only a reply or a lookup settles it, and it is never sent twice.
"""

import asyncio
import json
from collections.abc import Awaitable
from typing import Any, TypeVar

from ...domain.causes import Cause, CauseCode
from ...domain.errors import CallError, InterlockError
from ...domain.messages import Reply, Usage
from ...domain.records import Call, Revert, Run
from ...domain.states import CallState, EffectState, Outcome
from ...domain.tasks import first_of
from ...effects.undo import revert_order
from ...ledger import calls, lifecycle, messages, operations, runs, seen, tool_questions
from ...ledger.operations import OperationRecord
from ...ledger.reverts import Kind, Order
from ...ledger.store import random_id
from ...shell.tree_stop import KILL_TIMEOUT_S
from ...tools.external import External, NoReplyError, NotAppliedError, Operation, ToolQuestion
from ...tools.results import FinalResult, TextWithImages
from ...workspace.images import stored
from .. import workspace_lock
from ..context import Context
from ..in_flight import LiveTool
from ..plan.history import clipped
from ..shell import commands

T = TypeVar("T")

HOOK_S = 10.0
"""How long a `cancel` or `lookup` hook may take."""
_COMPENSATE_S = 60.0
_LOOKUP_DELAYS_S = (0, 0.1, 0.3, 0.6, 1.0)
_RESULT_TOKENS = 12_000
_NO_REPLY_TYPES = {
    "builtins": {"TimeoutError", "ConnectionError"},
    "ssl": {"SSLError"},
    "http": {"HTTPException"},
    "urllib": {"URLError"},
    "urllib3": {"TimeoutError", "ProtocolError"},
    "requests": {"Timeout", "ConnectionError", "ChunkedEncodingError"},
    "httpx": {"TransportError"},
    "httpx2": {"TransportError"},
    "aiohttp": {"ClientConnectionError", "ClientPayloadError"},
}
"""The base classes of timeouts and broken connections, by package. They are named, so that none has to be imported."""


def _operation(ctx: Context, recorded: OperationRecord) -> Operation:
    def persist(operation: Operation) -> None:
        with ctx.thread.write() as tx:
            operations.remember(tx, operation.id, operation.remote_id, operation.saved)

    original = recorded.compensates and _operation(ctx, operations.get(ctx.db, recorded.compensates))
    args = calls.get(ctx.db, recorded.call).args
    return Operation(recorded.id, args, recorded.remote_id, recorded.saved, original or None, persist=persist)


async def tool_for(ctx: Context, call: Call) -> External | None:
    """None when the tool is no longer loaded."""
    return (await ctx.provider.externals(runs.get(ctx.db, call.run).workspace)).get(call.tool)


async def launch(ctx: Context, run: Run, call: Call, answers: list[Any]) -> None:
    tool = await tool_for(ctx, call)
    if tool is None:
        raise CallError(f"The tool {call.tool} is no longer offered, so the call was not made.")
    lock = None
    if tool.reads_only:
        if not ctx.thread.dispatch(call):
            return
        operation = Operation(random_id("op-", 24), call.args)
    else:
        lock, _ = await workspace_lock.dispatch_watched(ctx, run, call) or (None, None)
        if lock is None:
            return
        note = ctx.settings.masked(f"{call.tool} {json.dumps(call.args, ensure_ascii=False)[:300]}")
        try:
            with ctx.thread.write() as tx:
                asked = call.started_at and _recorded(ctx, call)  # it goes on after a question, under the same id
                recorded = asked or operations.get(tx.db, operations.add(tx, run.id, call.id, tool.actions, note))
                operation = _operation(ctx, recorded)
        except BaseException:
            lock.release()
            raise
    operation.answers = answers
    task = asyncio.create_task(tool.call(operation))
    task.add_done_callback(ctx.thread.wakeup.notify)
    ctx.in_flight.tools[call.id] = LiveTool(tool, operation, task, lock, asyncio.get_running_loop().time())


async def wait_for_result(ctx: Context, call: Call) -> None:
    """Returns once the call has its result, or its run is stopping and the `cancel` node must take over."""
    live = ctx.in_flight.tools.get(call.id)
    if live is None:
        with ctx.thread.write() as tx:
            lifecycle.record_lost_call(tx, call.id)
        return
    stopping, limit = ctx.thread.stopped, live.tool.timeout_s
    left_s = None if limit is None else live.started + limit - asyncio.get_running_loop().time()
    in_time = await ctx.thread.until(
        lambda: live.task.done() or stopping() or ctx.thread.call(call).stop, timeout=left_s
    )
    if stopping():
        return
    cause = ctx.thread.call(call).stop if in_time else Cause.of(CauseCode.TIMEOUT, f"its limit was {limit:g} s")
    if cause and not await stop(ctx, call):
        ctx.thread.say(f"The tool {call.tool} (call {call.id}) was told to stop, and has not returned. Waiting for it.")
        await ctx.thread.until(lambda: live.task.done() or stopping())
        if stopping():
            return
    if not cause and not live.task.cancelled() and isinstance(asked := live.task.exception(), ToolQuestion):
        await _wait_for_answer(ctx, call, asked)
        return
    state, text = await conclude(ctx, call, cause, timed_out=not in_time)
    await ctx.recorder.record()
    text = "\n".join(part for part in (text, ctx.recorder.files_changed(call)) if part)
    result = live.task.result() if _replied(live) else None
    images = result.images if isinstance(result, TextWithImages) else ()
    if ctx.thread.commit(
        call, state, text, cause=None if state is CallState.DONE else cause, images=stored(ctx.recorder.blobs, images)
    ):
        ctx.in_flight.release(call.id)
        if isinstance(result, FinalResult):
            _answer_with(ctx, call, result)


async def _wait_for_answer(ctx: Context, call: Call, asked: ToolQuestion) -> None:
    await ctx.recorder.record()
    with ctx.thread.write() as tx:
        waits = tool_questions.add(
            tx, call, ctx.thread.generation, ctx.settings.masked(asked.value), asked.schema, restarts=asked.restarts
        )
    if waits:
        ctx.in_flight.release(call.id)


def _answer_with(ctx: Context, call: Call, result: FinalResult) -> None:
    with ctx.thread.write() as tx:
        calls.skip_unstarted(tx, call.agent, f"{call.tool} gave the answer.")
        answer = Reply(ctx.thread.masked(result), usage=Usage(cost_usd=0))
        if messages.add_reply(tx, call.run, call.agent, ctx.thread.generation, answer) and result.handoff:
            seen.add(tx, seen.HANDOFF + call.run, result.handoff)


async def stop(ctx: Context, call: Call) -> bool:
    """Asks the tool, and its service, to stop. False while the tool's own code is still running here."""
    live = ctx.in_flight.tools.get(call.id)
    if live:
        live.stop()
        await first_of(live.task, timeout=0.05)
    recorded = _recorded(ctx, call)
    if (
        recorded
        and recorded.outcome is Outcome.UNKNOWN
        and "cancel" in recorded.actions
        and not (live and _replied(live))
    ):
        tool = live.tool if live else await tool_for(ctx, call)
        if tool and "cancel" in tool.actions and recorded.id not in ctx.in_flight.cancels_sent:
            ctx.in_flight.cancels_sent.add(recorded.id)
            await _hook(ctx, f"The cancel hook of {call.tool}", tool.cancel(_operation(ctx, recorded)))
    if live:
        await first_of(live.task, timeout=ctx.settings.grace_s + (KILL_TIMEOUT_S + 1) * live.operation.stops_processes)
    return live is None or live.task.done()


def _replied(live: LiveTool) -> bool:
    return live.task.done() and not live.task.cancelled() and live.task.exception() is None


def _recorded(ctx: Context, call: Call) -> OperationRecord | None:
    return next((one for one in operations.of_run(ctx.db, call.run) if one.call == call.id), None)


async def conclude(ctx: Context, call: Call, cause: Cause | None, *, timed_out: bool = False) -> tuple[CallState, str]:
    """Settles the operation of a call whose tool is no longer running, and returns its state and result."""
    live, recorded = ctx.in_flight.tools.get(call.id), _recorded(ctx, call)
    if live and _replied(live):
        _settle(ctx, recorded, Outcome.APPLIED)
        return CallState.DONE, clipped(live.task.result(), _RESULT_TOKENS) or "Done."
    error = live.task.exception() if live and not live.task.cancelled() else None
    if isinstance(error, NotAppliedError):
        _settle(ctx, recorded, Outcome.NOT_APPLIED)
        outcome = Outcome.NOT_APPLIED
    else:
        outcome = await look_up(ctx, recorded) if recorded else Outcome.NOT_APPLIED
    if cause:
        state, text = commands.verdict(None, cause, timed_out=timed_out)
    else:
        state, text = CallState.FAILED, f"{call.tool} failed: {_described(error)}"
    if outcome is Outcome.NOT_APPLIED:
        return state, f"{text}\nNothing was changed."
    if outcome is Outcome.APPLIED:
        return state, f"{text}\nA lookup confirms that the operation WAS applied. Do not send it again."
    if cause or error is None or _is_no_reply(error):
        doubt = "The operation may have been applied, or may still be. Find out before you send it again."
        return CallState.OUTCOME_UNKNOWN, f"{text}\n{doubt}"
    return state, f"{text}\nAn error does not prove that nothing was changed."


def _is_no_reply(error: BaseException | None) -> bool:
    """Follows the causes too, since a service's SDK wraps the errors of its HTTP library in its own."""
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    kinds = [kind for one in chain for kind in type(one).__mro__]
    return NoReplyError in kinds or any(
        kind.__name__ in _NO_REPLY_TYPES.get(kind.__module__.partition(".")[0], ()) for kind in kinds
    )


def _described(error: BaseException | None) -> str:
    if error is None:
        return "it was cancelled"
    plain = isinstance(error, NotAppliedError | NoReplyError | InterlockError)
    return clipped(str(error) if plain else f"{type(error).__name__}: {error}", 2000)


def _settle(ctx: Context, recorded: OperationRecord | None, outcome: Outcome) -> None:
    if recorded and outcome is not Outcome.UNKNOWN:
        with ctx.thread.write() as tx:
            operations.settle(tx, recorded.id, outcome)


async def _hook(ctx: Context, name: str, hook: Awaitable[T]) -> T | None:
    task = await _bounded(hook, HOOK_S)
    if task.done() and not task.cancelled() and task.exception() is None:
        return task.result()
    why = _described(task.exception()) if task.done() and not task.cancelled() else f"no answer in {HOOK_S:g} s"
    ctx.thread.say(f"{name} failed: {why}")
    return None


async def _bounded(work: Awaitable[T], seconds: float) -> "asyncio.Future[T]":
    task = asyncio.ensure_future(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    try:
        await first_of(task, timeout=seconds)
    finally:
        task.cancel()
    return task


async def look_up(ctx: Context, recorded: OperationRecord) -> Outcome:
    """Asks a few times, since a service needs a moment to settle an operation that was just cancelled."""
    if recorded.outcome is not Outcome.UNKNOWN or "lookup" not in recorded.actions:
        return recorded.outcome
    call = calls.get(ctx.db, recorded.call)
    tool = await tool_for(ctx, call)
    for delay in _LOOKUP_DELAYS_S if tool and "lookup" in tool.actions else ():
        assert tool
        await asyncio.sleep(delay)
        operation = _operation(ctx, operations.get(ctx.db, recorded.id))
        outcome = await _hook(ctx, f"The lookup hook of {call.tool}", tool.lookup(operation))
        if outcome is None:
            break
        if outcome is not Outcome.UNKNOWN:
            _settle(ctx, recorded, outcome)
            return outcome
    return Outcome.UNKNOWN


async def _compensate(ctx: Context, original: OperationRecord) -> str | None:
    """Takes back a confirmed operation. Returns why not, unless the compensation is confirmed too."""
    outcome = await look_up(ctx, original)
    if outcome is not Outcome.APPLIED:
        return None if outcome is Outcome.NOT_APPLIED else "whether it was applied is unknown, so it was left alone"
    tool = await tool_for(ctx, calls.get(ctx.db, original.call))
    if tool is None or "compensate" not in tool.actions:
        return "its tool is not loaded, or has no compensate hook"
    earlier = [one for one in operations.of_run(ctx.db, original.run) if one.compensates == original.id]
    outcome, why = await look_up(ctx, earlier[-1]) if earlier else Outcome.NOT_APPLIED, "no reply"
    if outcome is Outcome.NOT_APPLIED:
        outcome, why = await _send_compensation(ctx, tool, original)
    states = {Outcome.APPLIED: EffectState.COMPENSATED, Outcome.NOT_APPLIED: EffectState.CONFLICT}
    with ctx.thread.write() as tx:
        operations.set_state(tx, original.id, states.get(outcome, EffectState.OUTCOME_UNKNOWN))
    if outcome is Outcome.APPLIED:
        return None
    verdict = "failed" if outcome is Outcome.NOT_APPLIED else "may or may not have been applied"
    return ctx.settings.masked(f"its compensation {verdict}: {why}")


async def _send_compensation(ctx: Context, tool: External, original: OperationRecord) -> tuple[Outcome, str]:
    with ctx.thread.write() as tx:
        sent = operations.add(tx, original.run, original.call, tool.actions, "compensation", compensates=original.id)
        operations.set_state(tx, original.id, EffectState.OUTCOME_UNKNOWN)
    recorded = operations.get(ctx.db, sent)
    task = await _bounded(tool.compensate(_operation(ctx, recorded)), _COMPENSATE_S)
    if not task.done() or task.cancelled():
        return await look_up(ctx, recorded), f"no answer in {_COMPENSATE_S:g} s"
    error = task.exception()
    if error is None or isinstance(error, NotAppliedError):
        _settle(ctx, recorded, Outcome.NOT_APPLIED if error else Outcome.APPLIED)
    return await look_up(ctx, operations.get(ctx.db, sent)), _described(error)


async def compensate_all(ctx: Context, order: Order) -> Revert:
    """Only a review takes remote operations back, the newest first."""
    changed: list[str] = []
    conflicts: dict[str, str] = {}
    left: dict[str, str] = {}
    for operation in reversed(operations.of_run(ctx.db, order.run)):
        gone = (
            operation.compensates
            or operation.outcome is Outcome.NOT_APPLIED
            or operation.state not in revert_order.OPEN
        )
        if gone or order.kind is Kind.REDO or (order.named and operation.effect not in order.named):
            continue
        if "compensate" not in operation.actions:
            left[operation.effect] = "its tool has no way to take it back"
        elif order.kind is not Kind.REVIEW:
            left[operation.effect] = "it is remote; name it in a review to take it back"
        elif why_not := await _compensate(ctx, operation):
            conflicts[operation.effect] = why_not
        else:
            changed.append(operation.effect)
    return Revert(False, tuple(changed), conflicts, left)
