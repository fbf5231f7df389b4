"""The function of each node. `owner/engine.py:Engine.run_node` is the one place that calls them."""

from collections.abc import Awaitable, Callable

from ..domain.steps import Facts, Step
from .approve import approve
from .ask import ask
from .cancel import cancel
from .compact import compact
from .context import Context
from .finish import finish
from .pause import pause
from .plan.node import plan
from .revert import revert
from .review import review
from .shell.node import shell
from .stage.node import stage
from .tools.node import tools
from .write.node import write

NODES: dict[Step, Callable[[Context, Facts], Awaitable[None]]] = {
    Step.PLAN: plan,
    Step.STAGE: stage,
    Step.APPROVE: approve,
    Step.WRITE: write,
    Step.SHELL: shell,
    Step.TOOLS: tools,
    Step.ASK: ask,
    Step.PAUSE: pause,
    Step.COMPACT: compact,
    Step.FINISH: finish,
    Step.CANCEL: cancel,
    Step.REVIEW: review,
    Step.REVERT: revert,
}
