"""How far a changed file can be put down to a call, in the words of the terminal and the editor."""

from .records import Effect, Status

EDIT_TOOLS = ("edit_file", "write_file", "delete_file")


def origins(status: Status) -> dict[str, str]:
    """By the effect's id. An edit's bytes are known, so only what a scan found needs such a word."""
    scanned = {call.id for call in status.calls if call.tool not in EDIT_TOOLS}
    return {effect.id: _origin(effect) for effect in status.effects if scanned.intersection(effect.calls)}


def _origin(effect: Effect) -> str:
    return "may be your own work" if effect.only_when_named else "changed while the command ran"
