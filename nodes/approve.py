"""Waits for a person. LangGraph runs this again from the top on resume, so nothing here acts before the decision."""

from typing import Any

from pydantic import ValidationError

from ..domain.errors import UsageError
from ..domain.records import MAIN, Request
from ..domain.steps import Facts
from ..ledger import requests, seen, tool_questions
from ..ledger.owned import OwnedThread
from . import interrupts, pregel
from .context import Context

FIRST_SHOWN = "interlock: first request under "
"""With a checkpoint's id, the key of the first request that a task of it, or a subgraph of that task, has shown."""


async def approve(ctx: Context, facts: Facts) -> None:
    thread = ctx.thread
    own = facts.asked and facts.stage[0].request
    if request := requests.get(thread.db, own) if own else requests.pending(thread.db, thread.id):
        wait_for(thread, request, facts.agent)


def wait_for(thread: OwnedThread, request: Request, agent: str) -> None:
    """The decision counts once it is in the ledger. `Harness` puts it there, and a caller's graph does so here."""
    from langgraph.types import interrupt  # imported late, so that an undo does not wait for LangGraph

    while requests.is_pending(thread.db, request.id):
        value = interrupts.value_of(thread, request)
        if thread.hosted and agent == MAIN:
            interrupts.record(thread, request, value, _decisions(thread, request, value))
        else:
            interrupt(value)


def _decisions(thread: OwnedThread, request: Request, value: Any) -> Any:
    """Takes only a resume that came after this very request was shown. Any other was meant for an earlier one."""
    from langgraph.config import get_config
    from langgraph.errors import GraphInterrupt
    from langgraph.types import interrupt

    configurable, shown = get_config().get("configurable", {}), requests.shown_in(thread.db, request.id)
    task, by_id = configurable["checkpoint_ns"], pregel.resumed_ids(configurable)
    needs_id, is_a_tools = not by_id and _may_mean_another(thread, request), tool_questions.is_one(request)
    if needs_id and not is_a_tools:
        value = interrupts.with_id(request, value)
    if shown and shown.task == task and (not by_id or shown.interrupt in by_id) and not (needs_id and is_a_tools):
        for _ in range(shown.earlier_resumes):
            interrupt(value)
        try:
            given = interrupt(value, response_schema=interrupts.schema_for(request, value, needs_id=needs_id))
            if given is not None or is_a_tools:
                return given
        except ValidationError as error:
            refusal = UsageError(
                f"This resume decided nothing: {error.errors()[0]['msg'].removeprefix('Value error, ')}. "
                'Give one decision for each action: Command(resume={"decisions": [{"type": "approve"}]})'
            )
            vars(refusal).update(vars(error))  # LangGraph's mark, which keeps a tool node from swallowing it
            raise refusal from error
    try:
        while True:
            interrupt(value, response_schema=interrupts.shown_schema(thread, request))
    except GraphInterrupt as raised:
        earlier = len(pregel.resumes_so_far(configurable))
        with thread.write() as tx:
            requests.set_shown(tx, request.id, requests.Shown(raised.args[0][0].id, task, earlier))
            for key in (FIRST_SHOWN + checkpoint for checkpoint in configurable.get("checkpoint_map", {}).values()):
                seen.add(tx, key, seen.find(tx.db, tx.thread, key) or request.id)
        raise


def _may_mean_another(thread: OwnedThread, request: Request) -> bool:
    """True if the invocation names the checkpoint that it is still at, and that has shown another request before.

    A parent keeps one checkpoint while its subgraph shows request after request, so that does not say which is meant.
    """
    from langgraph.config import get_config

    named = get_config().get("metadata", {}).get("checkpoint_id")
    is_current = named in get_config().get("configurable", {}).get("checkpoint_map", {}).values()
    return is_current and seen.find(thread.db, thread.id, f"{FIRST_SHOWN}{named}") not in (None, request.id)
