"""Sets off each of a plan's faults when its moment has come, and records the state that it met."""

import signal
import time
from typing import Any

from checker import Json
from plan import STEPS, Fault, Plan
from scene import THREAD, Scene
from stage import Process, Stage
from user import User

MISSED = "missed"
STATES = ("model", "command", "edit", "between", "waiting", "stopping", "revert", "no run", MISSED)
_BY_NODE = {"plan": "model", "shell": "command", "write": "edit", "cancel": "stopping", "revert": "revert"}


def state_of(status: Json | None) -> str:
    """It labels a count, and judges nothing, so it may come from the report."""
    if status is None or status["node"] in (None, "review"):
        return "no run"
    if status["node"] in ("approve", "pause"):
        return "waiting"
    working = {call["tool"] for call in status["calls"] if call["in_flight"] and not call["background"]}
    if status["node"] in ("shell", "write") or "sub_agent" in working:
        return "command" if "shell" in working else "edit" if working - {"sub_agent", "read_file"} else "between"
    return _BY_NODE.get(status["node"], "between")


class Faults:
    def __init__(self, plan: Plan, scene: Scene, stage: Stage, user: User, postgres: Any) -> None:
        self._scene, self._stage, self._user, self._postgres = scene, stage, user, postgres
        self._waiting = list(plan.faults)
        self._due: list[tuple[float, Fault, Json]] = []
        self._gates: list[tuple[float, Fault]] = []
        self.restarts = 0
        self.disturbed = False
        """A fault has been set off since the last time that no process lived."""

    def fire_due(self, requests: int) -> None:
        now = time.monotonic()
        reached = {moment: self._scene.steps(moment) for moment in STEPS}
        reached |= {"request": requests, "command": len(self._scene.starts())}
        for fault in [fault for fault in self._waiting if reached[fault.moment] >= fault.count]:
            held = {}
            if fault.moment in STEPS and not fault.delay_s:
                notes = self._scene.notes("held")
                held = next((note for note in notes if note["held"] == [fault.moment, fault.count]), None)
                if held is None:
                    continue
            self._waiting.remove(fault)
            self._due.append((now + fault.delay_s, fault, held))
        for entry in [entry for entry in self._due if entry[0] <= now]:
            self._due.remove(entry)
            self._set_off(*entry[1:])
        for entry in [entry for entry in self._gates if entry[0] <= now]:
            self._gates.remove(entry)
            self._scene.gate(entry[1].moment, entry[1].count).touch()

    @property
    def imminent(self) -> bool:
        return bool(self._due)

    def close(self) -> None:
        for fault in self._waiting:
            self._stage.tally.landed[fault.kind.partition(",")[0], MISSED] += 1

    def _set_off(self, fault: Fault, held: Json) -> None:
        self.disturbed, status = True, self._stage.status()
        self._stage.tell(f"fault: {fault.kind}, in state {state_of(status)} {held.get('where', '')}")
        if fault.kind.startswith("SIG"):
            name = self._signal(fault, held)
        elif fault.kind.startswith("database"):
            self.restarts += 1
            self._postgres.restart(crash=fault.kind == "database crash")
            name = fault.kind
        else:
            name = status and self._control(fault, status)
        self._stage.tally.landed[name or fault.kind.partition(",")[0], state_of(status) if name else MISSED] += 1
        if held:
            is_control = not fault.kind.startswith(("SIG", "database"))
            self._gates.append((time.monotonic() + fault.hold_s * is_control, fault))

    def _signal(self, fault: Fault, held: Json) -> str | None:
        def suits(process: Process) -> bool:
            if fault.kind == "SIGKILL":
                return process.pid == held.get("pid", process.pid)
            return process.role == "owner"

        target = next(filter(suits, self._stage.living), None)
        if target is None or not self._stage.signal(target, getattr(signal, fault.kind)):
            return None
        return fault.kind if target.role == "owner" else f"SIGKILL of a {target.role}"

    def _control(self, fault: Fault, status: Json) -> str | None:
        in_flight = [call["id"] for call in status["calls"] if call["in_flight"]]
        match fault.kind:
            case "cancel" | "cancel, killed":
                self._stage.start("cancel", THREAD, dies_at=("step", fault.dies_at) if fault.dies_at else None)
                return "cancel"
            case "pause":
                self._stage.start("pause", THREAD)
            case "stop one call" | "background":
                if not in_flight:
                    return None
                self._stage.start(fault.kind.split()[0], in_flight[fault.count % 2 * -1])
            case "steer now":
                self._user.send("steer", "--now")
            case mode:
                self._user.send(mode)
        return fault.kind
