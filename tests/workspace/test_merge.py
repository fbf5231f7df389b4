import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.workspace.merge import MergeError, merge

LINES = st.lists(st.sampled_from([b"a\n", b"b\n", b"\n", b"c\r\n", b"\xe9\n"]), max_size=8).map(b"".join)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(LINES, LINES, LINES, LINES)
def test_changes_on_either_side_of_an_untouched_stretch_both_stay(top, new_top, bottom, new_bottom):
    middle = b"".join(b"middle %d\n" % number for number in range(12))
    merged = merge(top + middle + bottom, new_top + middle + bottom, top + middle + new_bottom)
    assert merged == new_top + middle + new_bottom


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_encodings_line_ends_and_a_missing_final_newline_survive(encoding):
    texts = [f"\ufeff{first}\r\n\u0a0a\r\n{last}".encode(encoding) for first, last in ("ab", "Xb", "aY", "XY")]
    assert merge(*texts[:3]) == texts[3]


def test_a_change_that_both_sides_made_is_made_once():
    assert merge(b"1\n2\n3\n", b"0\n1\n2\n3\n", b"0\n1\n2\nx\n") == b"0\n1\n2\nx\n"


@pytest.mark.parametrize(
    "versions",
    [(b"a\n", b"b\n", b"c\n"), (b"a\n", b"a\nb\n", b"a\nc\n"), (b"a\n\0\nb\n", b"X\n\0\nb\n", b"a\n\0\nY\n")],
)
def test_overlaps_and_binary_files_are_not_merged(versions):
    with pytest.raises(MergeError):
        merge(*versions)


def test_a_large_file_with_many_changes_merges():
    def text(*changed):
        return b"".join(b"%d%s\n" % (n, b"!" * (n % 10 in changed)) for n in range(50_000))

    assert merge(text(), text(0), text(5)) == text(0, 5)
