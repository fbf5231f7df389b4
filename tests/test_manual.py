"""The manual's links hold, and its command reference is current. `make docs` runs this file to write that page."""

import inspect
import re
from pathlib import Path

import pytest
import typer
from typer.main import get_command

from interlock import cli
from interlock.domain.causes import CauseCode
from interlock.ui.terminal.chat.slash.table import COMMANDS

ROOT = Path(__file__).parents[1]
APP = get_command(cli.build())
REFERENCE = ROOT / "docs" / "commands.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
OPENING = """\
# Command reference

Every command and flag, as `interlock COMMAND --help` gives them. Flags follow the command:

```sh
interlock run "set the timeout to 30" -C ~/shop --approve draft
```

Plain `interlock` is `interlock chat`. [Scripts and Python](scripting.md) has the exit codes, and
[Settings](settings.md) the variables. `make docs` writes this page from the code.
"""


def row(*cells):
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def record(parameter):
    """Its spelling and its meaning, as in the help."""
    spelling, meaning = parameter.get_help_record(typer.Context(APP))
    return spelling.removesuffix(" <str>"), meaning.removesuffix("[required]")


def table(parameters):
    rows = [row(f"`{spelling}`", meaning) for spelling, meaning in map(record, parameters) if meaning]
    return "\n".join([row("argument or flag", "meaning"), row("---", "---"), *rows]) if rows else ""


def reference():
    commands = APP.commands
    common = commands["demo"].params
    of_runs = [one for one in commands["acp"].params if one.name not in {shared.name for shared in common}]
    shared = {(one.name, one.help) for one in (*common, *of_runs)}
    index, sections = [row("command", "does"), row("---", "---")], []
    for name, command in commands.items():
        own = [one for one in command.params if (one.name, one.help) not in shared and not one.hidden]
        arguments = [record(one)[0] for one in own if one.param_type_name == "argument"]
        text = inspect.cleandoc(command.help)
        index.append(row(f"[`{name}`](#{name})", text.partition("\n\n")[0]))
        sections += [f"## {name}", f"`{' '.join(['interlock', name, *arguments])}`", text, table(own)]
        if len(command.params) - len(own) >= len(shared):
            sections.append("It also takes the [flags of a run](#flags-of-a-run).")
    flags = [
        "## Flags with no command",
        table(APP.params),
        "## Flags of every command",
        table(common),
        "## Flags of a run",
        table(of_runs),
    ]
    return "\n\n".join(filter(None, [OPENING.rstrip(), "\n".join(index), *flags, *sections])) + "\n"


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def links(page):
    """Each local link's file and anchor."""
    found = [link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", prose(page))]
    return [((page.parent / name).resolve() if name else page, anchor) for name, _, anchor in found]


def anchors(page):
    return {re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in re.findall(r"(?m)^#+ (.*)", prose(page))}


def test_the_command_reference_is_current():
    assert REFERENCE.read_text(encoding="utf-8") == reference(), "Run: make docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert [(to, at) for to, at in links(page) if not to.exists() or (at and at not in anchors(to))] == []


def test_the_readme_lists_every_page():
    assert set(ROOT.glob("docs/*.md")) <= {to for to, _ in links(ROOT / "README.md")}


def test_every_cause_is_explained():
    assert [code for code in CauseCode if f"`{code}`" not in prose(ROOT / "docs" / "stop.md")] == []


def test_every_command_of_the_chat_is_listed():
    assert {*COMMANDS} - {*re.findall(r"`(/\w+)", prose(ROOT / "docs" / "chat.md"))} == set()


if __name__ == "__main__":
    REFERENCE.write_text(reference(), encoding="utf-8")
