"""What a client may send. Fields are named like the command line's flags."""

from pydantic import BaseModel, ConfigDict, Field

from ...domain.comments import Comment
from ...domain.states import SendMode


class Empty(BaseModel):
    # A misspelt `only` that was ignored would approve everything.
    model_config = ConfigDict(extra="forbid", strict=True)


class AboutRun(Empty):
    run: str | None = Field(default=None, description="Answer 409 instead of acting on any other run.")


class NewRun(AboutRun):
    task: str
    thread: str | None = Field(default=None, description="A new or existing thread. Default: a new one.")
    workspace: str | None = Field(default=None, description="Answer 409 if the run would work in another folder.")
    mode: str | None = Field(default=None, description="Switch the thread to ask, draft, edits or plan.")
    interactive: bool = Field(default=False, description="A person watches, so a new thread gets their default mode.")
    images: list[str] = Field(default_factory=list[str], description="Ids that `/images` gave.")


class Configuration(AboutRun):
    mode: str = Field(description="ask, draft, edits or plan.")


class Check(Empty):
    command: str = Field(description="Empty for none.")


class Reason(Empty):
    reason: str | None = Field(default=None, description="The model is told.")


class LineComment(Empty):
    # A comment from a reply can be sent back as it is.
    path: str
    text: str
    first: int | None = Field(default=None, description="A line of the proposed file. Default: the whole file.")
    last: int | None = None
    removed: bool = Field(default=False, description="The lines are counted in the file as it was.")
    call: str | None = Field(default=None, description="If several calls edit the file, the one that is meant.")
    quote: str = Field(default="", description="Ignored.")
    outdated: bool = Field(default=False, description="Ignored.")


def records(comments: list[LineComment]) -> list[Comment]:
    return [Comment(one.path, one.text, one.first, one.last or one.first, one.removed, one.call) for one in comments]


class Commenting(Empty):
    add: list[LineComment] = Field(default_factory=list[LineComment])
    remove: list[LineComment] = Field(default_factory=list[LineComment])


class Decision(Reason):
    comments: list[LineComment] = Field(default_factory=list[LineComment], description="Sent with the saved ones.")


class Approval(Decision):
    revise: bool = Field(default=False, description="What `only` leaves out stays in the draft, for the model.")
    branch: str | None = Field(default=None, description="Commit the draft on this new branch, and write no file.")
    only: list[str] | None = Field(default=None, description="Ids of calls and hunks. The rest is left out.")
    always: bool = Field(default=False, description="Also grant the request's needs for the repository.")


class Rejection(Decision):
    cancel: bool = Field(default=False, description="Cancel the run, instead of letting the model plan again.")


class Text(Empty):
    text: str


class Cancellation(Reason, AboutRun):
    abandon: bool = Field(default=False, description="Close the run even if its stop cannot be confirmed.")


class Message(AboutRun):
    text: str
    mode: SendMode = Field(default=SendMode.STEER, strict=False)
    now: bool = Field(default=False, description="First move the running command to the background.")


class Review(AboutRun):
    keep_all: bool = False
    revert_all: bool = False
    revert: list[str] = Field(
        default_factory=list[str], description="Files, folders or effect ids. The others are kept."
    )
    request: str | None = Field(default=None, description="Decide only if this is still the pending review.")


class Rewinding(Empty):
    to: str = Field(description="The run to go back before.")
    files_only: bool = False
    conversation_only: bool = False
    dry_run: bool = Field(default=False, description="Change nothing. The reply's `rewind` says what would happen.")
    run: str | None = Field(default=None, description="Answer 409 if the latest run is another.")


class Forking(Empty):
    at: str = Field(description="The conversation is copied up to just before this run.")
    thread: str | None = Field(default=None, description="The new thread's name.")
