import os

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from interlock.domain.encoding import Encoding, detect
from interlock.domain.errors import CallError
from interlock.workspace.blobs import Blobs
from interlock.workspace.disk import apply, observe
from interlock.workspace.paths import Bounds
from interlock.workspace.previews import Previewer
from interlock.workspace.text import Document, patches_between, text_of

seeded = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


class Editor:
    def __init__(self, folder):
        self.root = folder / "ws"
        self.root.mkdir()
        self.file = self.root / "f"
        self.blobs = Blobs(folder / "state")

    def draft(self):
        return Previewer(Bounds(self.root, self.blobs.folder), self.blobs)

    def apply(self, *previews):
        for change in (change for preview in previews for change in preview.changes):
            assert observe(self.root, change.path, self.blobs) == change.before
            apply(self.root, change, self.blobs)
            assert observe(self.root, change.path, self.blobs) == change.after

    def edit(self, data, old, new, **options):
        self.file.write_bytes(data)
        return self.blobs.get(self.draft().edit("f", old, new, **options).changes[-1].after.digest)

    def write(self, data, content):
        self.file.write_bytes(data)
        return self.blobs.get(self.draft().write("f", content).changes[-1].after.digest)


@pytest.fixture
def editor(tmp_path):
    editor = Editor(tmp_path.resolve())
    yield editor
    editor.blobs.close()


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "a\r\nx\r\nb", b"a\r\nx\r\nb\r\n"),
        (b"a\rb\r", "a\nb", "a\nx\nb", b"a\rx\rb\r"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "A\nb\nc\nD", b"A\r\nb\nc\r\nD\n"),
        (b"a\nb\nc\r\n", "c", "c\nd", b"a\nb\nc\r\nd\r\n"),
        (b"a\rx\nb", "x", "", b"a\r\r\nb"),
        (b"\xef\xbb\xbfa\n", "a", "b", b"\xef\xbb\xbfb\n"),
        (b"\ta\x0cb\xe2\x80\xa8c", "b", "B", b"\ta\x0cB\xe2\x80\xa8c"),
        ("é é é a".encode() + b"\xff b\n", " b", " B", "é é é a".encode() + b"\xff B\n"),
        # cp932 writes this character as 81 E6, not as the file does.
        ("日本語の".encode("cp932") + b"\x87\x9a a\n", "∵ a", "∵ b", "日本語の".encode("cp932") + b"\x87\x9a b\n"),
        (b"don\x92t\n", "don’t", "won’t", b"won\x92t\n"),
    ],
)
def test_an_edit_changes_no_other_byte(editor, before, old, new, after):
    assert editor.edit(before, old, new) == after


WORDS = [
    ("latin-1", "café", "naïve"),
    ("latin-1", "Größe der Tür", "Übung"),
    ("latin-1", "configuração", "não"),
    ("cp1252", "“quoted” – 5 €", "œuvre"),
    ("cp1250", "Zażółć gęślą jaźń", "Łódź"),
    ("cp1250", "Příliš žluťoučký kůň", "řeka"),
    ("cp1251", "Настройки сервера", "время"),
    ("cp1253", "Ρυθμίσεις του διακομιστή", "χρόνος"),
    ("shift_jis", "タイムアウトの設定です", "表示"),
    ("shift_jis", "設定", "表示"),
    ("euc_jp", "タイムアウトの設定です", "表示"),
    ("gbk", "服务器超时设置", "时间"),
    ("big5", "伺服器逾時設定，請勿修改", "時間"),
    ("euc_kr", "서버 시간 제한 설정", "안녕"),
    *[(codec, "設定 é", "😀") for codec in ("utf-8", "utf-8-sig", "utf-16", "utf-32")],
]


@pytest.mark.parametrize(("codec", "old", "new"), WORDS)
def test_edits_and_rewrites_keep_the_encoding(editor, codec, old, new):
    before, after = (f"# {words}\r\ntimeout=10\r\n".encode(codec) for words in (old, new))
    assert editor.edit(before, old, new) == after
    assert editor.write(before, f"# {new}\ntimeout=10\n") == after
    assert f"-# {old}\n+# {new}\n" in editor.draft().edit("f", old, new).diff


@seeded
@given(st.binary(max_size=60), st.binary(max_size=60))
def test_bytes_around_an_edit_survive_whatever_the_guess(editor, head, tail):
    before = head + b"\nkey=old\n" + tail
    encoding = detect(before)
    assume(encoding and "key=old" in encoding.decode(before))
    assert editor.edit(before, "key=old", "key=new") == head + b"\nkey=new\n" + tail


@seeded
@given(
    st.lists(st.tuples(st.text("ab \t\f\u2028é", max_size=4), st.sampled_from(["\n", "\r\n", "\r"])), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.data(),
)
def test_untouched_lines_keep_their_own_ends(editor, rows, codec, data):
    lines = [(f"<{number}>{text}", end) for number, (text, end) in enumerate(rows)]
    chosen = data.draw(st.sets(st.integers(0, len(lines) - 1), min_size=1))
    changed = [(f"!{text}!" if number in chosen else text, end) for number, (text, end) in enumerate(lines)]
    before, after = ("".join(map("".join, each)).encode(codec) for each in (lines, changed))
    old, new = ("".join(f"{text}\n" for text, _ in each) for each in (lines, changed))
    assert editor.edit(before, old, new) == editor.write(before, new) == after


@settings(seeded, max_examples=500)
@given(
    st.text("ab\r\n表", max_size=20), st.text("ab\n表", max_size=20), st.sampled_from(["utf-8", "utf-16-be", "cp932"])
)
def test_a_rewrite_reads_back_as_what_was_sent(before, content, codec):
    document = Document(before.encode(codec), Encoding(codec))
    assert Document(document.patched(patches_between(document.text, content)), Encoding(codec)).text == content


def test_all_replaces_every_match(editor):
    assert editor.edit(b"a\r\na\na", "a", "b", every=True) == b"b\r\nb\nb"


def test_a_persons_text_goes_back_into_the_same_bytes(editor):
    editor.file.write_bytes(b"caf\xe9\r\nb\nc\r\n")
    text = text_of(observe(editor.root, "f", editor.blobs), editor.blobs)
    assert text == "café\nb\nc\n"
    assert editor.write(editor.file.read_bytes(), text.replace("b", "B")) == b"caf\xe9\r\nB\nc\r\n"


def test_edits_build_on_each_other_through_every_name(editor):
    editor.file.write_text("1")
    editor.file.chmod(0o751)
    os.link(editor.file, editor.root / "hard")
    (editor.root / "soft").symlink_to("f")
    draft = editor.draft()
    previews = [draft.edit("f", "1", "2"), draft.edit("hard", "2", "3"), draft.edit("soft", "3", "4")]
    assert editor.file.read_text() == "1"
    assert previews[2].changes[-1].path == "f" and "symlink" in previews[2].diff
    editor.apply(*previews)
    assert (editor.root / "hard").read_text() == "4" and editor.file.stat().st_mode & 0o777 == 0o751


def test_a_deleted_name_is_free_for_the_next_edit(editor):
    editor.file.write_text("kept")
    (editor.root / "soft").symlink_to("f")
    (editor.root / "g").write_text("x")
    draft = editor.draft()
    previews = [draft.delete("soft"), draft.write("soft", "own"), draft.delete("g"), draft.write("g/h/i", "1")]
    previews += [draft.write("g/h/j", "2"), draft.edit("g/h/i", "1", "3"), draft.delete("g/h/j")]
    assert [change.path for change in previews[3].changes] == ["g", "g/h", "g/h/i"]
    editor.apply(*previews)
    assert [(editor.root / name).read_text() for name in ("f", "soft", "g/h/i")] == ["kept", "own", "3"]


def test_a_new_file_follows_the_umask(editor):
    previous = os.umask(0o027)
    try:
        assert [change.after.mode for change in editor.draft().write("d/f", "").changes] == [0o750, 0o640]
    finally:
        os.umask(previous)


def test_content_that_looks_binary_is_still_shown_for_approval(editor):
    assert "+rm -r x\n" in editor.draft().write("run.sh", "#\0\nrm -r x\n").diff


@pytest.mark.parametrize(
    ("tool", "arguments", "reason"),
    [
        ("edit", ("f", "", "x"), "empty"),
        ("edit", ("f", "caf", "caf"), "change nothing"),
        ("edit", ("f", "caf", "日"), "cannot hold '日'"),
        ("edit", ("f", "caf", "\ud83d"), "surrogate"),
        ("edit", ("binary", "a", "b"), "binary"),
        ("edit", ("huge", "a", "b"), "larger than"),
        ("edit", ("lockd", "a", "b"), "Similar names: locked"),
        ("edit", ("locked", "a", "b"), "read-only"),
        ("write", ("f", "café\n"), "nothing would change"),
        ("write", ("f/g/h", "x"), "f is a file"),
        ("write", ("pipe", "x"), "pipe"),
        ("write", ("new/", "x"), "folder"),
        ("write", ("shut/new/g", "x"), "shut is read-only"),
        ("delete", ("shut",), "is a folder"),
        ("delete", ("locked",), "read-only"),
        ("delete", ("absent",), "does not exist"),
    ],
)
def test_a_call_that_cannot_work_says_why_and_leaves_the_draft_alone(editor, tool, arguments, reason):
    for name, data in {"f": b"caf\xe9\n", "binary": b"a\0\1\2", "huge": b"a", "locked": b"a"}.items():
        (editor.root / name).write_bytes(data)
    if "huge" in arguments:
        os.truncate(editor.root / "huge", 1 << 32)
    (editor.root / "locked").chmod(0o444)
    (editor.root / "shut").mkdir(0o555)
    os.mkfifo(editor.root / "pipe")
    draft = editor.draft()
    with pytest.raises(CallError, match=reason):
        getattr(draft, tool)(*arguments)
    editor.apply(draft.edit("f", "café", "tea"))
    assert editor.file.read_bytes() == b"tea\n"


@pytest.mark.parametrize(
    ("old", "how"),
    [
        ("def main():\n    return 'Hello'", "indentation"),
        ("def main(): \n\treturn 'Hello'", "trailing whitespace"),
        ("def main ( ):", "whitespace"),
        ("DEF MAIN", "letter case"),
        ("def main():\n\treturn “Hello”", "quotes"),
        ("2\tdef main():\n3\t\treturn 'Hello'", "line numbers"),
        ("def main():\n\treturn 'Hullo'", "where `old` has \"\\treturn 'Hullo'\""),
    ],
)
def test_a_miss_names_the_closest_match_and_how_it_differs(editor, old, how):
    with pytest.raises(CallError) as caught:
        editor.edit(b"import os\ndef main():\n\treturn 'Hello'\n", old, "x")
    assert "line 2:\ndef main():" in str(caught.value) and how in str(caught.value)


def test_a_miss_shows_accents_that_only_look_the_same(editor):
    with pytest.raises(CallError, match=r"NFC or NFD.*cafe.u0301"):
        editor.edit("cafe\u0301\n".encode(), "café", "tea")


def test_a_miss_never_quotes_secrets(editor):
    (editor.root / ".env").write_text("TOKEN=hunter2\n")
    editor.file.symlink_to(".env")
    for name in (".env", "f"):
        with pytest.raises(CallError, match="not found") as caught:
            editor.draft().edit(name, "token=", "x")
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(("data", "old", "where"), [(b"a\r\nb\r\na", "a", "lines 1, 3"), (b"\naaa", "aa", "line 2")])
def test_an_ambiguous_match_gives_its_lines(editor, data, old, where):
    with pytest.raises(CallError, match=f"2 places in f, at {where}"):
        editor.edit(data, old, "x")


@pytest.mark.parametrize("start", ["ü", "Größe, café", "日本語", "\ufeff"])
@pytest.mark.parametrize("stray", [b"\x92", b"\xe9"])
def test_a_stray_byte_stays_and_new_text_beside_it_is_utf8(editor, start, stray):
    head = start.encode() + b" it" + stray + b"s "
    assert editor.edit(head + b"old\n", "old", "größer") == head + "größer\n".encode()


def test_a_character_that_was_cut_short_does_not_shift_an_edit(editor):
    head = "äöü ".encode() + "€".encode()[:2]
    assert editor.edit(head + b"old\n", "old", "neu") == head + b"neu\n"


def test_new_text_that_would_read_back_as_other_characters_is_refused(editor):
    with pytest.raises(CallError, match="'Ã', written as cp1252, would read back as"):
        editor.edit(b"caf\xe9 old\n", "old", "Ã©")
