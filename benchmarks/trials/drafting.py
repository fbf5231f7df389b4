"""A trial under `--approve draft`: the same faults and processes, with work, a user and a checker that suit a draft."""

import random
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from checker import LOST_DRAFTS, LOST_HAND_EDITS, NOT_AS_SHOWN, RUN_TWICE, SURVIVORS, UNAPPROVED, Checker, Json
from plan import CHILDREN, HAND_SLOTS, SHARED, Act, Plan, draw, mark, tags_in
from scene import THREAD, Scene
from trial import Trial
from user import User

Tree = dict[str, Counter[str]]
"""The lines of each file. No two lines of a file are alike, so their counts stand for its content."""
_SLOTS = 40


def draw_draft(seed: int, store: str, *, graph: bool = False) -> Plan:
    """A rollback is left out, since it is meant to take work out of the draft."""
    dice, faults = random.Random(f"draft {seed}"), draw(seed, store).faults
    plan = Plan(seed, store, "draft", graph=graph, faults=[fault for fault in faults if fault.kind != "rollback"])
    plan.files = dict.fromkeys(SHARED, "".join(f"({n})\n.{n}\n..{n}\n" for n in range(_SLOTS)))

    def act(kinds: str) -> Act:
        letter, number, path = dice.choice(kinds), len(plan.acts), dice.choice(SHARED)
        tag, slot = f"{letter}{number}", f"({number % _SLOTS})"
        if letter == "e":
            tool, args = "edit_file", {"path": path, "old": slot, "new": slot + mark(tag)}
        elif letter == "w":
            tool, args = "write_file", {"path": f"made/{tag}", "content": f"{mark(tag)}\n"}
        elif letter == "c":
            ticks = f'bash -c "for n in {{1..600}}; do echo \\$n >> ticks-{tag}; sleep .05; done" $TRIAL'
            child = dice.choice(["", *CHILDREN.values()]).replace("bash -c '{work}'", ticks).replace("{work}", ticks)
            change = dice.choice([f"sed -i 's/{slot}/&{mark(tag)}/' {path}", f"echo '{mark(tag)}' >> {path}", ":"])
            command = (
                f"TRIAL=${{PWD%/*}}:{tag}; mkdir -p ran; echo {tag} > ran/{tag}-$RANDOM$RANDOM; {child} "
                f"bash -c 'sleep {dice.choice((0, 0.1, 0.3))}; :' $TRIAL; {change}; kill -9 $(jobs -p) 2>/dev/null; :"
            )
            tool, args = "shell", {"command": command, "background": dice.random() < 0.25}
        else:
            tool, args = "sub_agent", {"task": f"Do {mark(tag)}", "background": dice.random() < 0.4}
        made = plan.acts[tag] = Act(tag, tool, args, True)
        if letter == "a":
            plan.scripts[tag] = [[act("ewc")] for _ in range(dice.randint(1, 2))]
        return made

    plan.scripts[""] = []
    for _ in range(2):
        plan.scripts[""] += [[act("eewwccca") for _ in range(dice.randint(1, 3))] for _ in range(2)] + [[]]
    return plan


class DraftScene(Scene):
    """A sandboxed command can reach nothing of the trial's, so it is seen by its files and its processes' arguments."""

    def lay_out(self, plan: Plan) -> None:
        super().lay_out(plan)
        self.repository.sh("git init -q -b main --template=; git add -A; git commit -qm first")

    def branch(self) -> str:
        return self.repository.sh("git branch --show-current").strip()

    def drafted(self, folder: str) -> set[str]:
        """What the drafts hold in that folder."""
        with suppress(OSError):
            return {f"{folder}/{path.name}" for path in self.home.glob(f"drafts/*/upper/{folder}/[a-z]*")}
        return set()

    def starts(self) -> list[str]:
        known = set((self.root / "starts").read_text().split())
        for path in self.drafted("ran") - known:
            self._append("starts", f"{path}\n".encode())
            known.add(path)
        return [path.removeprefix("ran/").partition("-")[0] for path in sorted(known)]

    def alive(self) -> list[str]:
        found: set[str] = set()
        for arguments in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                found.update(re.findall(rf"\0{self.root}:(c\d+)\0", (arguments / "cmdline").read_text("latin-1")))
        return sorted(found)

    def tree(self) -> Tree:
        files = self.files().items()
        return {path: Counter(text.splitlines()) for path, text in files if ".interlock-" not in path}


class DraftChecker(Checker):
    def __init__(self, plan: Plan, scene: DraftScene) -> None:
        super().__init__(plan, scene)
        self.scene, self.before = scene, scene.tree()
        self.shown: Tree | None = None
        """The workspace as the last approval would leave it, until that approval is spent."""
        self.folders: set[str] = set()
        """The empty ones that it would make, which a stopped command or write has left in the draft."""
        self.call, self.reverted = "", False
        self.owed: set[str] = set()
        """Files that a draft has held, and so the workspace must have in the end."""
        self.excused: set[str] = set()
        self.heard = ""
        self.going_back: str | None = None
        """`undo` or `redo`, until it is over."""

    def note_hand_edit(self, tag: str, path: str) -> None:
        for tree in filter(None, (self.before, self.shown)):
            tree[path][mark(tag)] += 1
        self.hand_edits[tag] = path

    def look(self) -> None:
        for note in self.scene.notes("saved"):
            if note["saved"] not in self.hand_edits:
                self.note_hand_edit(note["saved"], note["path"])
        now, shown = self.scene.tree(), self.before if self.shown is None else self.shown
        for path in () if self.going_back else {*now, *self.before}:
            if now.get(path) not in (self.before.get(path), shown.get(path)):
                self.found(UNAPPROVED if self.shown is None else NOT_AS_SHOWN, f"{path} has {now.get(path)}"[:300])
        for tag, path in self.hand_edits.items():
            if not any(mark(tag) in line for line in now.get(path, ())):
                self.found(LOST_HAND_EDITS, f"{tag} is gone from {path}")
        for tag, times in Counter(self.scene.starts()).items():
            if times > 1:
                self.found(RUN_TWICE, f"{tag} began {times} times")
        for note in self.scene.notes("cancelled"):
            if note["alive"]:
                self.found(SURVIVORS, f"{note['alive']} lived when {note['cancelled']} was called cancelled")
        self.owed |= self.scene.drafted("made") | self.scene.drafted("ran")

    def look_at_request(self, request: Json) -> None:
        self.heard += str(request["messages"][1:])

    def look_at_rest(self, status: Json, runs: list[Json]) -> None:
        if self.going_back and status["node"] != "revert":
            self._look_after_going_back(runs)
        calls = [call for run in runs for call in run["calls"]]
        state = next((call["state"] for call in calls if call["id"] == self.call), None)
        if self.shown is not None and state not in ("proposed", "approved", "running"):
            is_there = self.scene.tree() == self.shown and all(
                (self.scene.workspace / folder).is_dir() for folder in self.folders
            )
            if state == "done" and not self.reverted and not is_there:
                self.found(NOT_AS_SHOWN, f"{self.call} is done, but not all that it showed is there")
            if status["node"] not in ("review", "revert", "cancel"):
                self.before, self.shown = self.scene.tree(), None
        held = {*self.scene.drafted("made"), *self.scene.files(), *self.excused}
        if lost := {path for path in self.owed - held if path.startswith("made/")}:
            self.found(LOST_DRAFTS, f"{sorted(lost)} are in neither the draft nor the workspace")

    def _look_after_going_back(self, runs: list[Json]) -> None:
        """Only a run's effects may have changed. An undo only takes marks away, and a redo only brings them back."""
        now, effects = self.scene.tree(), [effect for run in runs for effect in run["effects"]]
        for path in {*now, *self.before}:
            was, left = (set(tags_in("".join(tree.get(path, ())))) for tree in (self.before, now))
            listed = any(effect["path"] == path for effect in effects)
            if now.get(path) != self.before.get(path) and not (
                listed and (left <= was if self.going_back == "undo" else left >= was)
            ):
                self.found(NOT_AS_SHOWN, f"after {self.going_back}, {path} has {sorted(left)} for {sorted(was)}")
        made_again = {effect["path"] for effect in effects if effect["state"] != "reverted"}
        for effect in (effect for effect in effects if effect["change"] == "created" and effect["state"] == "reverted"):
            if effect["path"].startswith("made/") and effect["path"] in now.keys() - made_again:
                self.found(NOT_AS_SHOWN, f"{effect['path']} is called reverted, and is still there")
        self.before, self.going_back = now, None

    def look_at_messages(self, request: Json, owed: set[str]) -> None:
        """The end of the trial. A command's work may be taken out of the draft, but only if the model is told."""
        super().look_at_messages(request, owed)
        lost = self.owed - self.excused - self.scene.files().keys()
        if lost := {path for path in lost if path.startswith("made/") or "taken out of the draft" not in self.heard}:
            self.found(LOST_DRAFTS, f"{sorted(lost)} never reached the workspace")

    def approve(self, call: Json, hunks: list[Json], left_out: list[Json]) -> None:
        self.before, self.call, self.reverted = self.scene.tree(), call["id"], False
        self.shown = {path: lines.copy() for path, lines in self.before.items()}
        self.excused |= {hunk["path"] for hunk in left_out}
        self.folders = {hunk["path"] for hunk in hunks if "\nnew folder\n" in hunk["diff"]}
        for hunk in (hunk for hunk in hunks if hunk["path"] not in self.folders):
            lines = self.shown.setdefault(hunk["path"], Counter())
            for sign, line in re.findall(r"(?m)^([+-])(?!\+\+ |-- )(.*)", hunk["diff"]):
                lines[line] += 1 if sign == "+" else -1


class DraftUser(User):
    _checker: DraftChecker

    _scene: DraftScene

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._first_seen_on: dict[str, str] = {}
        """The branch on which each draft began, and on which each request was made."""
        self._held_back: tuple[str, Json, list[Json]] | None = None
        """An approval that was given on another branch. It may land only on its own, as after a crash it still can."""

    def _act(self, status: Json | None, *, work_left: bool) -> bool:
        branch = self._scene.branch()
        for made in filter(None, (status["draft"], status["pending"]) if status else ()):
            self._first_seen_on.setdefault(made["id"], branch)
        if status and status["pending"] and status["pending"]["kind"] == "approval":
            began_on, shown_on = (self._first_seen_on[status[key]["id"]] for key in ("draft", "pending"))
            if began_on != shown_on and "switched branch" not in (status["pending"]["calls"][0]["note"] or ""):
                self._checker.found(NOT_AS_SHOWN, f"the draft began on {began_on}, and nothing says so on {shown_on}")
        if status and self._dice.random() < 0.15:
            other = self._dice.choice([name for name in ("main", "one", "two") if name != branch])
            self._scene.repository.sh(f"git switch -qC {other}")
            if self._held_back and self._held_back[0] == other and self._checker.shown is not None:
                self._checker.approve(*self._held_back[1:], left_out=[])
                self._held_back = None
            self._stage.tally.work["branch switches"] += 1
            self._stage.tell(f"by hand: git switch {other}")
        return super()._act(status, work_left=work_left)

    def _go_back(self, command: str) -> None:
        self._checker.going_back = command = "undo" if command == "rewind" else command
        self._checker.excused |= self._checker.owed
        self._stage.start(command, THREAD, dies_at=self._dies_in_a_revert())

    def _decide(self, request: Json) -> None:
        call, luck, work = request["calls"][0], self._dice.random(), self._stage.tally.work
        if luck < 0.2:
            work["rejections"] += 1
            self._stage.start("reject", request["id"], "--reason", "not yet", *["--cancel"] * (luck < 0.05))
            return
        hunks = call["hunks"]
        if luck < 0.4 and not self._plan.graph:
            hunks = self._dice.sample(hunks, self._dice.randint(1, len(hunks)))
        only = [word for hunk in hunks for word in ("--only", hunk["id"])] * (len(hunks) < len(call["hunks"]))
        work["approvals in part" if only else "approvals"] += 1
        switched = self._first_seen_on.get(request["id"]) not in (None, self._scene.branch())
        self._held_back = (self._first_seen_on[request["id"]], call, hunks) if switched else None
        self._checker.approve(
            call, [] if switched else hunks, left_out=[hunk for hunk in call["hunks"] if hunk not in hunks]
        )
        dies_at = ("write", self._dice.randint(1, len(hunks))) if self._dice.random() < 0.3 else self._maybe_dies()
        if dies_at is None and self._dice.random() < 0.7:
            work["hand edits ordered for mid-apply"] += 1
            dies_at = f"save h{100 + len(self._stage.started)} {self._dice.choice(SHARED)}", 1
        self._stage.start("approve", request["id"], *only, dies_at=dies_at)

    def _review(self, effects: list[Json]) -> None:
        """There is one only where a stop met an approved write."""
        if reverts := self._checker.shown is not None and self._dice.random() < 0.5:
            self._checker.reverted = True
            self._checker.excused |= self._checker.owed
        self._stage.start("review", THREAD, "--revert-all" if reverts else "--keep-all")

    def edit_by_hand(self, pending: Json | None) -> None:
        """A new line, written in place or, as many editors do, by a rename."""
        checker, path = self._checker, self._dice.choice(SHARED)
        if len(checker.hand_edits) >= HAND_SLOTS:
            return
        tag, target = f"h{len(checker.hand_edits)}", self._scene.workspace / path
        lines = target.read_text().splitlines()
        lines.insert(self._dice.choice((0, len(lines), self._dice.randrange(len(lines)))), mark(tag))
        written = self._dice.choice((target, self._scene.root / "saved"))
        written.write_text("\n".join([*lines, ""]))
        written.rename(target)
        checker.note_hand_edit(tag, path)
        self._stage.tally.work["hand edits"] += 1
        self._stage.tell(f"hand edit {tag} in {path}")


class DraftTrial(Trial):
    scene_kind, checker_kind, user_kind = DraftScene, DraftChecker, DraftUser
    _checker: Any

    def _check_at_rest(self, status: Json | None) -> None:
        self._checker.look()
        if status:
            self._checker.look_at_rest(status, self._stage.runs())

    def _may_append(self) -> bool:
        """Nothing in a draft races with a hand edit."""
        return False
