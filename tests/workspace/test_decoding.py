import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from interlock.domain.encoding import UTF8, decode, detect
from interlock.workspace import reading
from interlock.workspace.paths import Bounds

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff"), max_size=30)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


@seeded
@given(TEXT)
@example("é")
@example("\x1b$B+AGE-")
@example('open(name, encoding="cp1252")  # café')
def test_valid_utf8_is_always_read_as_utf8(text):
    assert detect(text.encode()) == UTF8


@seeded
@given(TEXT, st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]))
def test_a_bom_decides_the_encoding_and_is_not_part_of_the_text(text, codec):
    assert decode(f"\ufeff{text}".encode(codec)) == text


@seeded
@given(st.binary(max_size=40))
def test_a_detected_legacy_encoding_can_read_every_byte(data):
    if (encoding := detect(data)) and encoding.legacy:
        assert encoding.decode(data, "strict") == decode(data)


@pytest.mark.parametrize("codec", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("padding", range(4))
def test_a_huge_file_is_read_right_wherever_its_first_block_ends(tmp_path, monkeypatch, codec, padding):
    monkeypatch.setattr(reading, "MAX_TEXT_BYTES", 10_000)
    monkeypatch.setattr(reading, "BLOCK_BYTES", 1000)
    line = "x" * padding + "😀" * 1500
    (tmp_path / "f").write_bytes(f"{line}\n{line}".encode(codec))
    assert reading.read_file(Bounds(tmp_path, tmp_path / "state"), "f", 1, 1).startswith(f"1\t{line}\n")
