"""The line under the input: the state, the time, what waits, and the keys that matter now."""

import time

from ....domain.plain import seconds_of
from ....domain.records import Status
from ....domain.states import ApproveMode, Pause, RunState
from ....domain.text import one_line
from ...present.actions import open_questions, undelivered
from ...present.grants import in_short
from ...present.words import counted, dollars
from ..screen import Line

_MODE_STYLES = {
    ApproveMode.ASK: "none",
    ApproveMode.DRAFT: "cyan",
    ApproveMode.EDITS: "yellow",
    ApproveMode.PLAN: "magenta",
}


def _elapsed(since: str) -> str:
    minutes, seconds = divmod(max(int(time.time() - seconds_of(since)), 0), 60)
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def _state(status: Status, doing: str | None) -> tuple[str, str, list[str]]:
    """The run state's style, its words, and the keys that go with it."""
    run = status.run
    if run is None or run.state.over:
        return ("cyan", doing, ["Esc cancels"]) if doing else ("green", "idle", ["/help", "Shift+Tab: mode"])
    if run.state is RunState.STOPPING:
        return "red", "stopping", ["Ctrl+C hurries"]
    if status.pending:
        return "yellow", "waiting for you", ["Esc cancels", "/resume asks"]
    if run.state is RunState.PAUSED:
        return "yellow", "paused", ["/resume goes on", "Esc cancels"]
    words = "pausing" if run.pause is Pause.PAUSING else doing or "running"
    delegates = status.node == "tools" and any(call.tool == "sub_agent" and not call.answered for call in status.calls)
    movable = ["Ctrl+B to background"] if status.node == "shell" or delegates else []
    return "cyan", f"{words} {_elapsed(run.started_at)}", ["Esc cancels", *movable, "Enter steers", "Tab queues"]


def mode_label(mode: ApproveMode) -> tuple[str, str]:
    if mode is ApproveMode.ALL:
        return "bold reverse red", "ALL: nothing asks"
    return _MODE_STYLES[mode], f"{mode} mode"


def status_line(
    status: Status,
    *,
    jobs: int,
    context: int,
    doing: str | None,
    asking: bool,
    width: int,
    mode: ApproveMode,
    goes_back: bool,
) -> Line:
    """What does not fit is left out, the least needed first. The mode never is."""
    label = mode_label(mode)
    style, state, keys = _state(status, doing)
    waiting = {
        "job": jobs,
        "message": len(undelivered(status)),
        "question": len(open_questions(status, blocking=False)),
    }
    counts = [counted(number, noun) for noun, number in waiting.items() if number]
    if status.pending and status.run and status.run.state.over:
        state, keys = "review pending", ["a message keeps all"] if asking else ["/review"]
    elif asking:
        keys = keys[:1]
    keys = ["Esc goes back"] if goes_back else keys
    idle = not (doing or status.pending) and (status.run is None or status.run.state.over)
    model = [one_line(status.model, 40)] if status.model and idle else []
    used, rest = f"{'context' if width >= 60 else 'ctx'} {status.context_tokens / context:.0%}", ""
    cost = [] if status.cost_usd is None else [dollars(status.cost_usd)]
    for part in [*filter(None, [in_short(status.grants)]), *counts, used, *keys, *cost, *model]:
        if len(f"  {label[1]} · {state}{rest} · {part}") > width:
            break
        rest += f" · {part}"
    return ["  ", label, ("dim", " · "), (style, state), ("dim", rest)]
