"""Next steps are data, which each front end words in its own way."""

import ast
import copy
import pickle
import re
from pathlib import Path

import pytest

import interlock
from interlock.domain.advice import Advice, Advised, Do, worded
from interlock.domain.errors import BusyError
from interlock.domain.events import Notice, event_from
from interlock.ui.present.advice import for_chat, for_editor, for_page, left_out_by_page

BUSY = BusyError("It is busy.", advice=[Advice(Do.RESUME, "my thread"), Advice(Do.CANCEL, "my thread")])
COMMAND = re.compile(r"\binterlock (?!import\b)[a-z]")


@pytest.mark.parametrize("action", Do)
def test_every_action_has_words(action):
    assert ": " in worded([Advice(action, "t")])


def test_an_errors_text_names_commands_that_a_shell_takes():
    assert str(BUSY) == (
        "It is busy. To go on: `interlock resume 'my thread'`. To stop it: `interlock cancel 'my thread'`."
    )


def test_the_chat_names_its_own_commands_and_keys():
    assert for_chat(BUSY, "my thread") == "It is busy. To go on: `/resume`. To stop it: `press Esc`."


def test_the_editor_falls_back_on_the_command_line_where_it_has_no_command():
    assert for_editor(BUSY, "my thread").endswith("`/resume`. To stop it: `interlock cancel 'my thread'`.")


def test_a_step_for_another_thread_is_not_worded_as_one_for_the_open_thread():
    assert for_chat(BUSY, "my") == str(BUSY)


def test_a_command_line_that_a_user_typed_is_not_reworded():
    error = BusyError("There is no 'interlock status t'.", advice=[Advice(Do.SEE_STATUS, "t")])
    assert for_chat(error, "t") == "There is no 'interlock status t'. See: /status"


def test_the_page_keeps_only_the_steps_that_it_has_no_button_for():
    note = Advised("It waits.", Advice(Do.START_WORKER), Advice(Do.RESUME, "t"))
    assert for_page(BUSY) == "It is busy."
    assert for_page(note) == "It waits. To start a worker there: interlock worker"
    assert left_out_by_page(note) == ""


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda error: pickle.loads(pickle.dumps(error))])
def test_a_copied_error_keeps_its_steps(copied):
    assert str(copied(BUSY)) == str(BUSY)
    assert for_page(copied(BUSY)) == "It is busy."


def test_a_stored_notice_keeps_its_steps():
    stored = Notice.advising("It failed.", Advice(Do.UNDO, "t")).to_json()
    assert for_chat(event_from("notice", stored), "t") == "It failed. To take back its last run: /undo"


def test_a_notice_that_a_release_stored_is_shown_whole():
    stored = {"text": "It failed. See: interlock log t", "advice": "See: interlock log t"}
    assert for_chat(event_from("notice", stored), "t") == stored["text"]


def test_only_the_front_ends_spell_out_command_lines():
    root, found = Path(interlock.__file__).parent, []
    for package in {one.parent for one in root.glob("*/__init__.py")} - {
        root / "ui",
        root / "tests",
        root / "benchmarks",
    }:
        for path in set(package.rglob("*.py")) - {root / "domain/advice.py"}:
            if not COMMAND.search(source := path.read_text()):
                continue
            nodes = list(ast.walk(ast.parse(source)))
            docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
            texts = [node for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
            found += [f"{path}:{node.lineno}" for node in texts if COMMAND.search(str(node.value))]
    assert found == [], "Pass advice=[Advice(Do...)], from domain/advice.py."


def test_among_several_steps_only_what_is_typed_is_quoted():
    assert "add `--api PROTOCOL`." in worded([Advice(Do.SET_API, "PROTOCOL"), Advice(Do.CHECK_SETUP)])
