"""`interlock acp`, which an editor starts."""

from typing import Any

from ....domain.settings import load_settings
from ....harness import internals
from ....harness.api import Harness
from ..invocation import Invocation


async def acp(invocation: Invocation) -> int:
    """Speak the Agent Client Protocol on standard input and output, for an editor such as Zed."""
    from ...editor.serving import serve

    def harness(**own: Any) -> Harness:
        """Settings are read for each session, so that a fault in them reaches the editor as an error that it shows."""
        return internals.for_person(Harness(**invocation.flags | own, settings=load_settings()))

    if invocation.interactive:
        invocation.err.say("This command is for an editor to start. Ctrl+D ends it. For a conversation: interlock chat")
    await serve(harness)
    return 0
