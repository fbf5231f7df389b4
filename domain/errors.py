"""Errors whose text is written for the reader: it names the cause and the next step."""

from collections.abc import Sequence

from .advice import Advice, Advised
from .causes import CauseCode


class InterlockError(RuntimeError):
    """The base of every error that Interlock raises on purpose.

    LangGraph's server passes on the text of only a few built-in kinds. `ValueError` is one too, but parsers and
    pydantic's validators catch that.
    """

    exit_code = 1

    def __init__(self, *args: object, advice: Sequence[Advice] = ()) -> None:
        """The text ends with the `advice` as the command line words it."""
        if advice:
            args = (Advised(str(args[0]), *advice),)
        super().__init__(*args)

    @property
    def text(self) -> Advised:
        """`str(error)`, with its advice kept as data."""
        first = self.args[0] if self.args else None
        return first if isinstance(first, Advised) else Advised(str(self))


class UsageError(InterlockError):
    """Wrong usage or settings. Nothing changed."""

    exit_code = 2


class UnknownIdError(UsageError):
    """No such thread, request, call or message."""


class SpentError(UsageError):
    """The request was already decided or withdrawn, or the call has already ended."""


class BusyError(UsageError):
    """The thread is in a state that does not allow this now."""


class StoreError(InterlockError):
    """The state folder or the database could not be read or written."""


class CallError(InterlockError):
    """A call cannot work. The text becomes the call's result, so it is written for the model."""


class ModelError(InterlockError):
    """The model gave no usable reply, and retries are used up or pointless."""

    cause_code = CauseCode.MODEL_ERROR


class SafetyStopError(ModelError):
    """The provider's safety checks blocked the request or its reply. Nothing may send it again by itself."""

    cause_code = CauseCode.SAFETY_STOP


class OutputLimitError(ModelError):
    """The model kept reaching its output limit before it said anything."""

    cause_code = CauseCode.OUTPUT_LIMIT


class ContextOverflowError(ModelError):
    """The provider refused the request as too long."""


class AbortedError(InterlockError):
    """Work gave up because its caller asked it to stop."""


class StoreUnavailableError(StoreError):
    """The database cannot be reached now. A write that was under way may or may not have been committed."""


class OwnershipLostError(InterlockError):
    """Another owner has replaced this one, which may therefore record nothing more."""


class RunFailedError(InterlockError):
    """The run that a graph from `create_graph` was driving has failed. The thread is intact."""
