"""The built-in tools. A docstring here is the description that the model reads."""

from typing import ClassVar

from pydantic import BaseModel, ConfigDict, Field

from ..domain.messages import ASYNC_QUESTION
from ..domain.records import APPLY_PATCH
from ..domain.states import Action

_PATH = "Path relative to the workspace."
_OUTSIDE = "For an absolute path outside it, the user is asked."
_JOB = "The job's id, from the result that started it."


class Tool(BaseModel):
    # An unknown argument is refused, not ignored: a `dry_run` that was dropped would run a command for real.
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    name: ClassVar[str]
    action: ClassVar[Action]
    read_only: ClassVar[bool] = False
    """Whether it is offered under `--read-only`."""
    is_async: ClassVar[bool] = False
    """Whether the model goes on after calling it, and gets the result later."""


class ReadFile(Tool):
    """Read a text file, or look at a PNG, JPEG, GIF or WebP image. Each line comes with its number, which is not part
    of the file. A long file is cut, and the result says how to read on."""

    name = "read_file"
    action = Action.READ
    read_only = True
    path: str = Field(description=f"{_PATH} {_OUTSIDE}")
    offset: int | None = Field(None, ge=0, description="First line to read, counting from 1.")
    limit: int | None = Field(None, ge=1, description="How many lines to read.")


class ListFiles(Tool):
    """List the files under a folder, leaving out caches and ignored ones. Use `glob` to find files by name."""

    name = "list_files"
    action = Action.READ
    read_only = True
    path: str | None = Field(None, description=f"Folder to list. Default: the whole workspace. {_OUTSIDE}")
    glob: str | None = Field(None, description="Only paths that match, such as *.py or src/**/test_*.py.")


class Search(Tool):
    """Search the contents of files with a regular expression, and get `path:line: text` for each match. Passes over
    caches, ignored files, binary files and files that hold secrets."""

    name = "search"
    action = Action.READ
    read_only = True
    pattern: str = Field(min_length=1, description="Python regular expression. Start it with (?i) to ignore case.")
    path: str | None = Field(None, description=f"File or folder to search. Default: the whole workspace. {_OUTSIDE}")
    glob: str | None = Field(None, description="Only files that match, such as *.py or src/**/test_*.py.")
    context: int = Field(0, ge=0, le=50, description="Lines to show before and after each match, as path-line- text.")
    files_only: bool = Field(False, description="List the files that match, without their lines.")


class EditFile(Tool):
    """Replace text in an existing file. `old` must match exactly, indentation included, and in one place only: copy
    it from what you read, without line numbers, with enough lines around the change to make it unique. Always write
    line ends as \\n; the file keeps its own line ends and encoding."""

    name = "edit_file"
    action = Action.WRITE
    path: str = Field(description=_PATH)
    old: str = Field(description="The text to replace.")
    new: str = Field(description="The text to put in its place.")
    all: bool = Field(False, description="Replace every match.")


class WriteFile(Tool):
    """Create a file, with any missing folders, or replace a file's whole content. To change part of a file, use
    edit_file."""

    name = "write_file"
    action = Action.WRITE
    path: str = Field(description=_PATH)
    content: str = Field(description="The complete content.")


class DeleteFile(Tool):
    """Delete one file or symlink."""

    name = "delete_file"
    action = Action.WRITE
    path: str = Field(description=_PATH)


class ApplyPatch(Tool):
    """Add, change, move or delete files with one patch. All of it applies, or none. The first line is
    `*** Begin Patch` and the last is `*** End Patch`. Each file starts with `*** Add File: PATH` (then its lines, each
    after a +), `*** Delete File: PATH`, or `*** Update File: PATH` (then, to rename it, `*** Move to: PATH`). Each
    passage of an update starts with `@@`, or with `@@ LINE` to look below that line, and has lines that start with a
    space (kept), - (removed) or + (added). Keep about three lines on each side, so that it fits in one place only.
    `*** End of File` after a passage ties it to the file's end. Paths are relative to the workspace."""

    name = APPLY_PATCH
    action = Action.WRITE
    input: str = Field(description="The whole patch.")


class Shell(Tool):
    """Run a bash command in the workspace, and get its exit status, its output and the files that it changed. Each
    command starts in a new shell, with no input. Use the file tools to read, search and edit. A slow command is moved
    to the background, and you are told when it ends."""

    name = "shell"
    action = Action.SHELL
    command: str = Field(min_length=1)
    timeout: float | None = Field(None, gt=0, lt=1e9, description="Seconds after which it is killed.")
    background: bool = Field(
        False,
        description="Start it as a job, on a terminal that job_input types into. For servers and interactive programs. "
        "The job may be stopped once you give your answer, so call wait if it has to finish.",
    )
    needs: list[str] | None = Field(
        None,
        max_length=50,
        description="Only if you were told that commands run in a sandbox: what this one needs beyond it. Each is "
        "net:HOST, net:HOST:PORT, net:localhost:PORT for a server of the user's, file:PATH or env:NAME.",
    )
    escalate: str | None = Field(
        None,
        description="Only if you were told that commands run in a sandbox or a draft: why this one must run outside "
        "it. The user is always asked. Use `needs` where that is enough.",
    )


class JobOutput(Tool):
    """Get a job's state, and what it has printed since you last looked. With `offset` or `limit`, read any lines of
    any command's output, such as those that its result left out. To wait for a job's end, call wait."""

    name = "job_output"
    action = Action.JOB
    job: str = Field(description="The id of the job or command.")
    offset: int | None = Field(None, ge=0, description="First line to read, counting from 1.")
    limit: int | None = Field(None, ge=1, description="How many lines to read.")


class JobStop(Tool):
    """Stop a job, and every process that it started."""

    name = "job_stop"
    action = Action.JOB
    job: str = Field(description=_JOB)


class JobInput(Tool):
    """Type into the terminal of a job that was started with `background`, and get what it prints in reply."""

    name = "job_input"
    action = Action.JOB
    job: str = Field(description=_JOB)
    text: str = Field(min_length=1, description="Sent as it is: end it with \\n to press Enter.")


class AskUser(Tool):
    """Ask the user something that you cannot find out yourself and that changes what you will do. Do not ask for
    permission to make a change: propose it."""

    name = "ask_user"
    action = Action.ASK
    read_only = True
    question: str = Field(min_length=1, max_length=20_000)
    options: list[str] = Field([], max_length=50, description="Likely answers. The user may also write their own.")
    wait: bool = Field(True, description="With false you work on, and the answer comes later under the question's id.")


class AskUserAsync(Tool):
    """Ask the user something, and work on meanwhile. The answer comes later, as this call's result."""

    name = ASYNC_QUESTION
    action = Action.ASK
    read_only = True
    is_async = True
    wait: ClassVar[bool] = False
    question: str = Field(min_length=1, max_length=20_000)
    options: list[str] = Field([], max_length=50, description="Likely answers. The user may also write their own.")


class Wait(Tool):
    """Wait until a job ends or a question is answered, and get the outcome. Use this instead of sleeping or polling."""

    name = "wait"
    action = Action.WAIT
    read_only = True
    id: str = Field(description="The id of the job or the question.")


class SubAgent(Tool):
    """Hand a self-contained task to a sub-agent, and get its final answer. It has your tools but none of this
    conversation, so say everything that it needs. Good for a wide search whose details you do not need."""

    name = "sub_agent"
    action = Action.DELEGATE
    read_only = True
    task: str = Field(min_length=1)
    background: bool = Field(False, description="Run it as a job while you work on. Call wait for its answer.")


BUILTIN: tuple[type[Tool], ...] = (
    *(ReadFile, ListFiles, Search, EditFile, WriteFile, DeleteFile, ApplyPatch),
    *(Shell, JobOutput, JobStop, JobInput, AskUser, Wait, SubAgent),
)
