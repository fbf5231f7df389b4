import re
import subprocess

import pytest

from interlock.ui.terminal.chat.streams import Answer, Output
from interlock.ui.terminal.screen import plain_text

DOCUMENT = """# Title

Some **bold** words,
and a [link](http://x.test).

```python
def f():

    return "<b>"
```
1. one

2. two

| name | value |
| --- | --- |
| averyveryveryverylongname | anotherveryveryverylongvalue |

[ref]: http://y.test
"""


def shown(pieces, width=40):
    answer = Answer()
    lines = [line for piece in pieces for line in answer.feed(piece, width)]
    return [plain_text(line) for line in (*lines, *answer.finish(width))]


def test_an_answer_looks_the_same_however_it_was_cut_and_loses_no_word():
    lines = shown([DOCUMENT])
    assert shown(DOCUMENT) == lines and max(map(len, lines)) <= 40
    text = "\n".join(lines)
    assert "Some bold words,\nand a link (http://x.test)." in text and 'def f():\n\n    return "<b>"\n' in text
    assert "2 two" in text and "http://y.test" in text and "…" not in text


@pytest.mark.parametrize(("opening", "line"), [("", "word\n"), ("```\n", "word\n"), ("", "- word\n")])
def test_an_endless_block_reaches_the_scrollback_while_it_streams(opening, line):
    answer = Answer()
    finished = [row for piece in [opening, *[line] * 500] for row in answer.feed(piece, 80)]
    assert len(finished) >= 400 and len(answer.unfinished(80)) <= 21
    assert sum("word" in plain_text(row) for row in (*finished, *answer.finish(80))) == 500


def test_text_nested_too_deeply_to_format_is_shown_as_written():
    assert "needle" in "".join(shown([">" * 60 + " needle"]))


def test_a_flood_of_output_shows_its_start_and_its_end_without_escape_codes():
    output = Output()
    lines = [line for number in range(5000) for line in output.feed(f"\x1b[31m{number}\n")]
    output.feed("10%\r")
    output.feed("100%")
    text = [plain_text(line).removeprefix("  │ ") for line in (*lines, *output.finish())]
    assert text[0] == "0" and text[-2:] == ["4999", "100%"] and len(text) == 21
    assert "… 4,981 lines not shown; /output shows all" in text


def test_hidden_lines_are_not_counted_once_live_output_has_skipped_some(shop):
    child = shop.spawn("chat", stdin=subprocess.PIPE)
    printed = shop.finish(child, send=b"!seq 2000000\n")
    (count,) = re.findall(r"… (\S+) lines not shown", printed)
    assert count in ("more", "1,999,980")
