"""Lists, adds and removes grants."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..domain import needs
from ..domain.errors import UsageError
from ..domain.records import Request
from ..domain.settings import Settings
from ..ledger import threads
from ..ledger.store import Ledger

if TYPE_CHECKING:
    from ..tools.grants import RepositoryGrants


def _repository(settings: Settings, workspace: str | Path) -> "RepositoryGrants":
    from ..tools.grants import RepositoryGrants

    return RepositoryGrants(settings, Path(workspace))


def change(ledger: Ledger, settings: Settings, workspace: Path, texts: Sequence[str], *, remove: bool) -> list[str]:
    """Changes all or none, and returns the repository's grants. A removal holds for its threads too."""
    repository = _repository(settings, workspace)
    if remove:
        _remove(ledger, settings, repository, workspace, texts)
    elif texts:
        repository.change(add=[str(needs.grantable(text, workspace, settings)) for text in texts])
    return repository.read()


def _remove(
    ledger: Ledger, settings: Settings, repository: "RepositoryGrants", workspace: Path, texts: Sequence[str]
) -> None:
    holders = [
        thread
        for thread, folder in threads.grant_holders(ledger.db, ledger.host).items()
        if _repository(settings, folder).root == repository.root
    ]
    held = {*repository.read(), *(need for thread in holders for need in threads.grants(ledger.db, thread))}
    unwanted: set[str] = set()
    for text in texts:
        need = needs.resolved(needs.parse(text), workspace, settings)
        same = {one for one in held if need.is_met_by([grant := needs.parse(one)]) and grant.is_met_by([need])}
        # A path that has become a symlink since is still found as it is listed.
        if not (found := held & {text} or same):
            raise UsageError(f"{text[:200]!r} is not among the grants, so nothing was removed. List them to see.")
        unwanted |= found
    repository.change(remove=unwanted)
    for thread in holders:
        with ledger.write(thread) as tx:
            threads.remove_grants(tx, unwanted)


def for_repository(ledger: Ledger, settings: Settings, request: Request) -> Callable[[], None]:
    """Checks that the request can be approved with `always`, and returns what then stores its needs."""
    if any(call.escalates for call in request.calls):
        raise UsageError("A command with `escalate` asks each time, and takes no `always`. Nothing was decided.")
    thread = threads.get(ledger.db, request.thread)
    if not request.needs:
        return lambda: None
    if thread.host != ledger.host:
        raise UsageError(f"The repository's grants are kept on {thread.host_name}. Decide there, or without `always`.")
    repository = _repository(settings, thread.workspace)
    repository.read()
    return lambda: repository.change(add=request.needs)
