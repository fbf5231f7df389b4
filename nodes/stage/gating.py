"""Asks the user's policy about a stage."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...domain.records import Call
from ...domain.tasks import start_thread
from ...ledger.changes import Proposal
from ...tools.gate import Allow, Ask, Deny, Policy, Proposed, Verdict
from ...tools.user_code import invoke
from ..context import Context


async def consult(
    ctx: Context, policy: Policy, calls: Sequence[Call], proposals: Mapping[str, tuple[Proposal, str]], *, asks: bool
) -> Verdict:
    """A policy that raises, or returns anything but a verdict, denies."""

    def files() -> dict[str, bytes | None]:
        made = [change for proposal, _ in proposals.values() for change in proposal.changes if not change.folder_only]
        final = {change.path: change.after for change in made}
        return {
            path: ctx.recorder.blobs.get(entry.digest) if entry and entry.digest else None
            for path, entry in final.items()
            if entry is None or entry.kind == "file"
        }

    shown = tuple(replace(call, diff=proposals[call.id][1]) if call.id in proposals else call for call in calls)
    proposed = Proposed(shown, await start_thread(files), Path(ctx.thread.facts().run.workspace), asks)
    try:
        verdict = await invoke(partial(policy, proposed), threading.Event(), patient=False)
        if isinstance(verdict, Allow | Ask | Deny | None):
            return verdict
        fault = f"It returned {verdict!r:.80}, which is not Allow(), Ask(), Deny(reason) or None."
    except Exception as error:
        fault = f"It raised {type(error).__name__}: {error!s:.2000}"
    ctx.thread.say(f"The policy failed, so it allowed nothing. {fault}")
    return Deny(f"The policy failed. {fault}")
