"""What is in public_names.txt has been released, and stays. To add new names: `python tests/test_public_names.py`."""

import inspect
from dataclasses import fields, is_dataclass
from enum import Enum
from pathlib import Path

from typer.main import get_command

import interlock
from interlock import cli
from interlock.domain import events, records

FROZEN = Path(__file__).with_name("public_names.txt")


def parameters(name, function):
    """A positional parameter keeps its place, and a default stays."""
    for place, one in enumerate(p for p in inspect.signature(function).parameters.values() if p.name != "self"):
        position = "" if one.kind is one.KEYWORD_ONLY else f" @{place}"
        yield f"{name}({one.name}{position}{'' if one.default is one.empty else ' optional'})"


def members(name, value):
    yield name
    if inspect.isfunction(value):
        yield from parameters(name, value)
    elif issubclass(value, Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in value)
    elif not issubclass(value, Exception):
        if is_dataclass(value):
            yield from (f"{name}.{one.name}" for one in fields(value) if not one.metadata.get("internal"))
        else:
            yield from parameters(name, value.__init__)
        for attribute, member in inspect.getmembers(value, lambda m: inspect.isfunction(m) or isinstance(m, property)):
            if not attribute.startswith("_"):
                yield from members(f"{name}.{attribute}", member) if callable(member) else [f"{name}.{attribute}"]


def public_names():
    for name in interlock.__all__:
        yield from members(name, getattr(interlock, name))
    for record in (records.InboxMessage, records.Question, records.Revert, records.FileChange):
        yield from members(record.__name__, record)
    for kind in events.Event.__subclasses__():
        yield from (f"event {kind.type}.{one.name}" for one in fields(kind) if one.name not in vars(events.Event()))
    for name, command in get_command(cli.build()).commands.items():
        yield from (f"interlock {name} {flag}" for one in command.params for flag in (*one.opts, *one.secondary_opts))


def test_no_released_name_has_gone_and_no_new_one_is_left_out():
    assert set(public_names()) == set(FROZEN.read_text(encoding="utf-8").splitlines())


if __name__ == "__main__":
    kept = FROZEN.read_text(encoding="utf-8").splitlines() if FROZEN.exists() else []
    FROZEN.write_text("".join(f"{name}\n" for name in sorted({*kept, *public_names()})), encoding="utf-8")
