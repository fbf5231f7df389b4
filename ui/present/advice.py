"""Words the next steps of an error, a notice or a note for the chat, the editor and the page."""

from collections.abc import Mapping

from ...domain.advice import Advice, Advised, Do, worded
from ...domain.errors import InterlockError
from ...domain.events import Notice

Said = str | BaseException | Notice

_CHAT = {
    Do.SEE_STATUS: "/status",
    Do.SEE_RUNS: "/runs",
    Do.SEE_DIFF: "/diff",
    Do.LIST_CALLS: "/ps",
    Do.RESUME: "/resume",
    Do.CANCEL: "press Esc",
    Do.RETRY_STOP: "press Esc",
    Do.STOP_JOB: "/stop {}",
    Do.ANSWER: "/answer {} TEXT",
    Do.REVIEW: "/review",
    Do.FINISH_REVERT: "/review",
    Do.UNDO: "/undo",
    Do.DISCARD: "/discard",
    Do.REWIND_FILES: "/rewind",
    Do.REWIND_CONVERSATION: "/rewind",
    Do.SET_MODEL: "/model {}",
}
_EDITOR = {
    Do.SEE_DIFF: "/diff",
    Do.RESUME: "/resume",
    Do.RETRY_REVERT: "/revert PATH",
    Do.UNDO: "/undo",
    Do.DISCARD: "/discard",
}
_SETTINGS = (Do.SET_MODEL, Do.SET_EFFORT, Do.SET_API, Do.SET_ENDPOINT)
_WITHOUT_BUTTON = (*_SETTINGS, Do.START_WORKER, Do.FREE_SPACE, Do.TRUST, Do.CHECK_SETUP, Do.DEMO)


def for_chat(said: Said, thread: str) -> str:
    return _with_commands(advised(said), _CHAT, thread)


def for_editor(said: Said, thread: str) -> str:
    return _with_commands(advised(said), _EDITOR, thread)


def for_page(said: Said) -> str:
    """Leaves out the steps that the page has buttons for."""
    text = advised(said)
    return Advised(text.cause, *(one for one in text.advice if one.action in _WITHOUT_BUTTON))


def left_out_by_page(said: Said) -> str:
    """The end of the text that a client with buttons need not show."""
    text = advised(said)
    return worded(text.advice) if for_page(text) == text.cause else ""


def _with_commands(text: Advised, commands: Mapping[Do, str], thread: str) -> str:
    """A slash command acts on the open thread, so a step for another keeps its command line."""

    def how(one: Advice) -> str:
        command = commands.get(one.action)
        if command and ("{}" in command or one.target in ("", thread)):
            return command.format(one.target)
        return one.command_line

    return f"{text.cause} {worded(text.advice, how)}" if text.advice else text


def advised(said: Said) -> Advised:
    """The cause and the next steps of anything that is said to a person."""
    match said:
        case Advised():
            return said
        case InterlockError():
            return said.text
        case Notice() if said.next_steps:
            return Advised(said.text.removesuffix(said.advice).rstrip(), *said.next_steps)
        case Notice():
            return Advised(said.text)
        case _:
            return Advised(str(said))
