"""Turns `approve --branch` into a proposal for `write`, and refuses what cannot work before anything is decided."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from textwrap import shorten

from ..domain.advice import Advice, Do
from ..domain.errors import CallError, UsageError
from ..domain.files import Change
from ..domain.names import quoted
from ..domain.plain import plain
from ..domain.records import Request
from ..domain.settings import Settings
from ..domain.text import one_line, prose, some_of
from ..effects.git import branches
from ..effects.git.commits import Commit, commit_of
from ..effects.hunks import Choice
from ..ledger import changes, drafts, messages, requests, runs, threads
from ..ledger.database import Database
from ..ledger.store import Ledger, Tx
from ..workspace import bundles, checkouts
from ..workspace.blobs import Blobs
from ..workspace.git import Git, GitError, GitFolder
from ..workspace.git_layout import branch_of, layout_of

_SUBJECT_CHARS = 72


def on_branch(
    ledger: Ledger, settings: Settings, request: Request, name: str, unwanted: Sequence[str], reason: str | None
) -> Callable[[Tx], None]:
    """Makes the commit, which nothing points to yet, and returns what records the decision. Blocks."""
    db, call, ids = ledger.db, request.calls[0], set(unwanted)
    root = Path(runs.get(db, request.run).workspace)
    _refuse_unfit(ledger, request, root)
    left_out = [hunk for hunk in call.hunks if hunk.id in ids]
    with closing(Blobs(settings.home / "blobs")) as blobs:
        try:
            made = _chosen(db, settings, request, ids, blobs)
            commit, change = _commit(
                root, name, made, settings.masked(_message(db, request), "[hidden]"), settings, blobs
            )
        except (GitError, CallError) as error:
            why = str(error).removesuffix(".")
            raise UsageError(f"The draft cannot go on branch {name[:100]!r}: {why}. Nothing was decided.") from error
    notes = list(commit.notes)
    if left_out:
        files = some_of(list(dict.fromkeys(quoted(hunk.path) for hunk in left_out)), 10)
        notes.append(f"{len(left_out)} of {len(call.hunks)} hunks were left out, in {files}.")
    if request.checks and Git(root, settings.environment, patient=True).dirty_files():
        notes.append("The checks ran with the workspace's uncommitted work, which the commit does not have.")
    landing = {"branch": name, "id": commit.id, "files": commit.files, "notes": notes, "change": plain(change)}

    def record(tx: Tx) -> None:
        if ids:  # `write` has the choice checked first
            requests.approve_hunks(tx, request, unwanted, reason)
            drafts.describe_offer(tx, call.id, {**call.args, "to_commit": landing})
        else:
            requests.approve(tx, request, None, reason)
            drafts.propose_commit(tx, call, landing)

    return record


def _refuse_unfit(ledger: Ledger, request: Request, root: Path) -> None:
    if not request.is_draft:
        raise UsageError(f"Request {request.id} is no draft, and only a draft can go on a branch. Nothing was decided.")
    args, thread = request.calls[0].args, threads.get(ledger.db, request.thread)
    if thread.host != ledger.host:
        raise UsageError(f"A branch can be made only on the workspace's host, {thread.host_name}. Nothing was decided.")
    if "before" in args:
        raise UsageError(
            f"The draft cannot go on a branch yet, because this waits to run on it in your real files: "
            f"{args['before']}. Nothing was decided."
        )
    if "branch" in args and branch_of(root) != args["branch"]:
        raise UsageError(
            f"The draft was shown on {args['branch']}, which is no longer checked out. Nothing was decided.",
            advice=[Advice(Do.RESUME, request.thread)],
        )


def _chosen(db: Database, settings: Settings, request: Request, left_out: set[str], blobs: Blobs) -> list[Change]:
    call = request.calls[0]
    proposal = changes.proposal(db, call.id)
    requests.get_pending(db, request.id, request.kind)  # a decision from elsewhere takes the proposal away
    assert proposal
    made = proposal.changes
    if left_out:
        choice = Choice([call], {call.id: proposal}, left_out, partial(settings.masked, mask="[hidden]"))
        made = choice.narrowed(blobs)[call.id]
    return [one for change in made for one in bundles.unpack(change, blobs)]


def _commit(
    root: Path, name: str, made: Sequence[Change], message: str, settings: Settings, blobs: Blobs
) -> tuple[Commit, Change]:
    layout = layout_of(root, Path(settings.environment.get("HOME", os.devnull)))
    if layout.common is None:
        raise GitError(f"{root} is not in a git repository")
    git = GitFolder(root, layout.common)
    git.run("rev-parse", "--git-dir")  # for the reason, if git is missing or cannot read the repository
    if (now := checkouts.read(root, os.path.relpath(layout.root, root))) is None:
        raise GitError("git cannot say what is checked out")
    branches.check_name(git, name, now)
    commit = commit_of(root, layout, now.commit, made, message, blobs=blobs, environment=settings.environment)
    return commit, branches.proposed(root, layout.common, name, commit.id, blobs)


def _message(db: Database, request: Request) -> str:
    """The task that began the draft, and then the model's answer."""
    call = request.calls[0]
    task = (runs.find(db, call.args.get("began_in")) or runs.get(db, request.run)).task.strip()
    first = one_line(task.partition("\n")[0])
    subject = shorten(first, _SUBJECT_CHARS, placeholder="…").lstrip("…") or first[:_SUBJECT_CHARS]
    body = messages.last_answer(db, request.thread, call.agent)
    return f"{subject}\n\n{prose(body).strip()}".strip() + "\n"
