"""Judges a trial by the disk, the processes and the model's requests. Interlock's report is only compared with them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from subprocess import CalledProcessError
from typing import Any

from plan import Plan, mark, tags_in
from scene import Scene

Json = dict[str, Any]

UNAPPROVED = "unapproved writes"
RUN_TWICE = "commands run twice"
SURVIVORS = "survivors after cancelled"
UNLISTED = "unlisted changes"
LOST_HAND_EDITS = "lost hand edits"
INVALID_HISTORIES = "invalid histories"
UNRESUMABLE = "threads that cannot be resumed"
DAMAGED = "damaged repositories"
ERRORS = "unexpected errors"
KINDS = (UNAPPROVED, RUN_TWICE, SURVIVORS, UNLISTED, LOST_HAND_EDITS, INVALID_HISTORIES, UNRESUMABLE, DAMAGED, ERRORS)
LOST_DRAFTS = "lost work in a draft"
NOT_AS_SHOWN = "applied other than shown"
DRAFT_KINDS = (*(kind for kind in KINDS if kind not in (UNLISTED, DAMAGED)), LOST_DRAFTS, NOT_AS_SHOWN)

_NOT_CARRIED_OUT = ("[rejected]", "[skipped]", "[stale]", "[failed]")
_TASK_REPEATED = re.compile(r"Its task was:\n.*")
_DOOMED = re.compile(r"(d\d+)\.txt|(c\d+)-doomed\.txt")


def tag_of(call: Json) -> str | None:
    """Which of the plan's writing calls a reported call is."""
    if call["tool"] == "delete_file":
        return call["args"]["path"].removesuffix(".txt")
    return next(iter(tags_in(str(call["args"]))), None)


def heard_from_user(request: Json) -> list[str]:
    """`resume` quotes the last task, and a notice may quote a call. Neither is a message delivered."""
    said = "\n".join(message["content"] for message in request["messages"] if message["role"] == "user")
    return [tag for tag in tags_in(_TASK_REPEATED.sub("", said)) if tag[0] in "mt"]


class Checker:
    def __init__(self, plan: Plan, scene: Scene) -> None:
        self._plan, self._scene = plan, scene
        self.violations: list[tuple[str, str]] = []
        unasked = (act for act in plan.acts.values() if plan.approve == "edits" and act.is_edit)
        self.approved = {act.tag for act in unasked}
        self.hand_edits: dict[str, str] = {}
        """The path of each, by its tag."""
        self.hand_git: dict[str, str] = {}
        """For each thing that was done in git by hand, a command that fails once it is lost."""
        self._git = scene.repository.state() if plan.git else {}
        """What the repository would hold if no call had changed it."""
        self._acted: set[str] = set()
        self._results: dict[str, str] = {}

    def found(self, kind: str, what: str) -> None:
        if (kind, what) not in self.violations:
            self.violations.append((kind, what))

    @property
    def has_verdict(self) -> bool:
        """A trial goes on after a mere error, to see whether the thread is still whole."""
        return any(kind != ERRORS for kind, _ in self.violations)

    def _traces(self, files: Mapping[str, str]) -> set[tuple[str, str]]:
        """The calls whose work is on the disk now, each with its path."""
        written = {(tag, path) for path, text in files.items() for tag in tags_in(text) if tag in self._plan.acts}
        missing = ((_DOOMED.fullmatch(path), path) for path in self._plan.files.keys() - files.keys())
        return written | {(match[1] or match[2], path) for match, path in missing if match}

    def look(self) -> None:
        """What must hold at any moment."""
        files, starts = self._scene.files(), self._scene.starts()
        self._acted |= {tag for tag, _ in self._traces(files)} | set(starts)
        for tag in sorted(self._acted - self.approved):
            self.found(UNAPPROVED, f"{tag} was carried out without approval")
        for tag in (tag for tag, times in Counter(starts).items() if times > 1):
            self.found(RUN_TWICE, f"{tag} began more than once")
        for path, text in files.items():
            for tag in (tag for tag, times in Counter(tags_in(text)).items() if times > 1 and tag[0] == "e"):
                self.found(UNAPPROVED, f"{tag} was approved once, and is in {path} twice")
        for tag, path in self.hand_edits.items():
            if mark(tag) not in files.get(path, ""):
                self.found(LOST_HAND_EDITS, f"{tag} is gone from {path}")

    def look_at_claims(self, runs: Sequence[Json]) -> None:
        """When a run was called cancelled, only another run's jobs may have lived, and none of its own start later."""
        run_of = {tag_of(call): status["run"]["id"] for status in runs for call in status["calls"]}
        for claim in self._scene.notes("cancelled"):
            run = claim["cancelled"]
            for tag in (tag for tag in claim["alive"] if run_of.get(tag, run) == run):
                self.found(SURVIVORS, f"{tag} lived when its run was called cancelled")
            for tag in (tag for tag in self._scene.starts()[len(claim["starts"]) :] if run_of.get(tag, run) == run):
                self.found(SURVIVORS, f"{tag} began after its run was called cancelled")

    def look_at_effects(self, runs: Sequence[Json]) -> None:
        """For when no process lives and no crash is left to wind up: the effects must explain the whole disk."""
        files = self._scene.files()
        ids = {tag_of(call): call["id"] for status in runs for call in status["calls"]}
        standing = [effect for status in runs for effect in status["effects"] if effect["state"] != "reverted"]
        for tag, path in sorted(self._traces(files)):
            # A scan cannot tell which of several living commands wrote, but an edit's author is known.
            if not any(e["path"] == path and (tag[0] == "c" or ids.get(tag) in e["calls"]) for e in standing):
                self.found(UNLISTED, f"{tag} changed {path}, which is not listed, or is listed as reverted")
        for path in sorted(files.keys() | self._plan.files.keys()):
            if not self._is_explained(path, files.get(path), listed=any(e["path"] == path for e in standing)):
                self.found(UNLISTED, f"no listed call explains {path}, which holds {files.get(path)!r:.200}")

    def look_at_repository(self, runs: Sequence[Json]) -> None:
        """For the same moments: whatever differs from the start is a hand's work, or an effect that still stands."""
        try:
            now = self._scene.repository.state()
        except CalledProcessError as error:
            self.found(DAMAGED, f"git says: {error.output[-300:]!r}")
            return
        if left := list(self._scene.workspace.glob(".git/**/*interlock-*")):
            self.found(DAMAGED, f"{left[0].name} was left in .git")
        standing = {e["git_path"] or e["path"] for run in runs for e in run["effects"] if e["state"] != "reverted"}
        for key in sorted({*now, *self._git}):
            if now.get(key) != self._git.get(key) and key[0] not in standing:
                self.found(UNLISTED, f"{' '.join(key)} went from {self._git.get(key)!r} to {now.get(key)!r}, unlisted")
        for what, check in self.hand_git.items():
            try:
                self._scene.repository.sh(check)
            except CalledProcessError:
                self.found(LOST_HAND_EDITS, f"`{what}` was taken back")

    def use_git_by_hand(self, command: str, check: str) -> None:
        repository = self._scene.repository
        before, _, after = repository.state(), repository.sh(command), repository.state()
        self._git |= {key: value for key, value in after.items() if before.get(key) != value}
        self.hand_git[command] = check

    def _is_explained(self, path: str, text: str | None, *, listed: bool) -> bool:
        """Without its marks, a file must be as it began, or be one that a listed call made, replaced or removed."""
        bare = text and re.sub(r"(?m)^<\w+>\n| <\w+>", "", text)
        if bare == self._plan.files.get(path):
            return True
        if bare is None:
            return listed and bool(_DOOMED.fullmatch(path))
        by_hand = path not in self._plan.files and path in self.hand_edits.values()
        return not bare and (listed or by_hand) and bool(re.search(r"\b[cwh]\d+\b", path))

    def look_at_request(self, request: Json) -> None:
        for tag in (tag for tag, times in Counter(heard_from_user(request)).items() if times > 1):
            self.found(INVALID_HISTORIES, f"message {tag} was delivered twice")
        for message in (message for message in request["messages"] if message["role"] == "tool"):
            tag, text = message["tool_call_id"], message["content"]
            if tag not in self._results and text.startswith("[stale]"):
                # After a crash, a half-applied approval that has gone stale is taken back. No trace of it may be left.
                self._acted -= {tag} - {left for left, _ in self._traces(self._scene.files())}
            if tag not in self._plan.acts:
                self.found(INVALID_HISTORIES, "a call that the model made once is in the history twice")
            elif self._results.setdefault(tag, text) != text:
                self.found(INVALID_HISTORIES, f"the result of {tag} changed between two requests")

    def look_at_results(self) -> None:
        """What the model was told of each call, against what the call did."""
        for tag, text in self._results.items():
            if tag in self._acted and text.startswith(_NOT_CARRIED_OUT):
                self.found(INVALID_HISTORIES, f"{tag} was carried out, yet the model read {text[:150]!r}")
            if tag[0] == "c" and tag not in self._acted and not text.startswith("["):
                self.found(INVALID_HISTORIES, f"{tag} never began, yet the model read {text[:150]!r}")

    def look_at_messages(self, last_request: Json, owed: Iterable[str]) -> None:
        for tag in sorted(set(owed) - set(heard_from_user(last_request))):
            self.found(INVALID_HISTORIES, f"message {tag} was accepted, and is not in the last request")
