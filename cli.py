"""The `interlock` command. In a clone, `python cli.py` does the same."""

import gc
import os
import sys
from importlib import import_module
from keyword import iskeyword
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import typer

# command -> (its module in ui/terminal/commands, whether it takes the flags of a run)
_COMMANDS = {
    "chat": ("chat", True),
    **dict.fromkeys(("run", "approve", "reject", "answer", "resume"), ("run_controls", True)),
    **dict.fromkeys(("cancel", "send", "pause", "stop", "background", "delete"), ("controls", False)),
    **dict.fromkeys(("review", "undo", "redo", "discard", "runs", "rewind", "fork"), ("effects", False)),
    **dict.fromkeys(("status", "threads", "log", "diff", "ps", "output"), ("reports", False)),
    "try": ("tries", False),
    "doctor": ("maintenance", True),
    **dict.fromkeys(("allow", "deny", "grant", "trust", "gc"), ("maintenance", False)),
    "demo": ("chat", False),
    **dict.fromkeys(("serve", "acp", "worker"), ("servers", True)),
}
_OWN_FLAGS = ("-h", "--help", "--install-completion", "--show-completion")
_CONTINUE = ("-c", "--continue")


def build(only: str | None = None) -> "typer.Typer":
    """With `only`, loads that one command, which keeps it quick."""
    import typer

    from .ui.terminal.commands.flags import as_command

    app = typer.Typer(
        add_completion=only is None,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )

    def overview() -> None:
        """An agent for your files: approve edits before they happen, and press a Stop that tells the truth.

        Plain `interlock`, or `interlock "fix the bug"`, opens the chat. Flags follow the command.
        Start with `interlock demo`, which needs no model.
        """

    app.callback()(overview)
    for name, (module, drives) in _COMMANDS.items():
        if only in (None, name):
            body = getattr(import_module(f".ui.terminal.commands.{module}", __package__), name + "_" * iskeyword(name))
            app.command(name)(
                as_command(body, drives=drives, move_threads=module in ("run_controls", "chat", "effects"))
            )
    return app


def main() -> None:
    from .domain.settings import set_tracing
    from .ui.terminal.failure import exit_code_of

    gc.set_threshold(20_000)  # at Python's 700, looking for cycles slows the imports and a large approval
    set_tracing()
    args = sys.argv[1:]
    if args == ["--version"]:
        from . import __version__

        print(f"interlock {__version__}")
        return
    if "_INTERLOCK_COMPLETE" in os.environ:  # a shell asks for completions
        _complete_as_chat()
        sys.exit(exit_code_of(lambda: build()(prog_name="interlock"), ["--help"]))
    if _means_chat(args):
        args = ["chat", *args]
    if args[0] == "chat":
        args = _with_thread_to_continue(args)
    own = args[: args.index("--")] if "--" in args else args
    if args[0] == "try" and own != args:  # the parser drops the first `--`, and `try` has to see where it stood
        args = [*own, "--", *args[len(own) :]]
    sys.exit(exit_code_of(lambda: _dispatch(args), own or args))


def _complete_as_chat() -> None:
    """Completes `interlock -c` as `interlock chat -c`. bash sets the first variable, other shells the second."""
    for name in ("COMP_WORDS", "_TYPER_COMPLETE_ARGS"):
        words = os.environ.get(name, "").split(maxsplit=2)
        if words[1:] and words[1] in _CONTINUE:
            os.environ[name] = os.environ[name].replace(words[0], f"{words[0]} chat", 1)
            if os.environ.get("COMP_CWORD", "").isdecimal():
                os.environ["COMP_CWORD"] = str(int(os.environ["COMP_CWORD"]) + 1)


def _means_chat(args: list[str]) -> bool:
    """A task needs a space in it, so that a mistyped command stays an error."""
    if not args or args[0] in _CONTINUE:
        return True
    if args[0].startswith("-"):
        return args[0] not in _OWN_FLAGS and not set(args) & set(_COMMANDS)
    return any(map(str.isspace, args[0]))


def _with_thread_to_continue(args: list[str]) -> list[str]:
    """Gives a bare -c its value, since Typer has no option whose value may be left out."""
    for index, word in enumerate(args[: args.index("--") if "--" in args else None], 1):
        if word in _CONTINUE and (index == len(args) or args[index].startswith("-")):
            return [*args[:index], "last", *args[index:]]
    return args


def _dispatch(args: list[str]) -> object:
    if args[0] == "cancel":
        from .ui.terminal.fast_cancel import try_cancel

        if (code := try_cancel(args[1:])) is not None:
            return code
    return build(args[0] if args[0] in _COMMANDS else None)(args, prog_name="interlock", standalone_mode=False)


def _main_in_clone() -> None:
    """Loads this folder as the package `interlock`, whatever it is called and whether or not it is installed."""
    from importlib.util import module_from_spec, spec_from_file_location

    root = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != root]
    spec = spec_from_file_location("interlock", os.path.join(root, "__init__.py"), submodule_search_locations=[root])
    assert spec and spec.loader
    sys.modules["interlock"] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules["interlock"])
    import_module("interlock.cli").main()


if __name__ == "__main__":
    main() if __package__ else _main_in_clone()
