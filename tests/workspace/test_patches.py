"""What a patch does to a text, and what the model is told when it cannot."""

import pytest

from interlock.domain.errors import CallError
from interlock.domain.patches import parse
from interlock.workspace.patch_match import patched

TWINS = "class A:\n    def f(self):\n        return 1\n\nclass B:\n    def f(self):\n        return 1\n"
SECOND = TWINS[:-2] + "2\n"
RETURN = "-        return 1\n+        return 2"


def updated(text, body, secret=False):
    [section] = parse(f"*** Begin Patch\n*** Update File: f\n{body}\n*** End Patch")
    return patched(text, section.passages, "f", lambda: secret)


@pytest.mark.parametrize(
    ("text", "body", "wanted"),
    [
        ("a\nb\nc\n", " a\n-b\n+B\n c", "a\nB\nc\n"),
        ("a\nb", "@@\n-b\n+B\n+C", "a\nB\nC"),
        ("a\n", "@@\n-a", ""),
        ("", "@@\n+a", "a\n"),
        ("a\nb\n", "@@\n+c", "a\nb\nc\n"),
        ("a\nb\n", "@@ a\n+c", "a\nc\nb\n"),
        ("a\n\nb\n", "@@\n a\n\n-b\n+B\n", "a\n\nB\n"),
        ("a\nb\n", "@@\n-a\n+A\n\n@@\n-b\n+B\n ", "A\nB\n"),
        ("a\nb\n", "@@ -1,2 +1,2 @@ x\n-b\n+B", "a\nB\n"),
        ("a  \nb\t\n", "@@\n a\n-b\n+B", "a  \nB\n"),
        ("\ta\n\tb\n", "@@\n     a\n-    b\n+\tB", "\ta\n\tB\n"),
        ("“a” – b\xa0c\nd\n", '@@\n "a" - b c\n-d\n+D', "“a” – b\xa0c\nD\n"),
        ("  a\na\n", "@@\n-a\n+A", "  a\nA\n"),
        ("a\x0cb\nc\n", "@@\n-c\n+C", "a\x0cb\nC\n"),
        ("*** End Patch\n@@\n", "@@\n *** End Patch\n-@@\n+*** Add File: x", "*** End Patch\n*** Add File: x\n"),
        ("x\nx\n", "@@\n-x\n+1\n@@\n-x\n+2", "1\n2\n"),
        ("x\ny\nx\n", "@@\n-x\n+1\n@@\n-y\n+2", "1\n2\nx\n"),
        (TWINS, f"@@ class B:\n{RETURN}", SECOND),
        (TWINS, f"@@ class B\n@@     def f(self):\n{RETURN}", SECOND),
        (TWINS, f"@@\n{RETURN}\n*** End of File", SECOND),
        (TWINS, f"@@ class A:\n{RETURN}", TWINS.replace("1", "2", 1)),
        (TWINS, f"@@ class B:\n class B:\n-    def f(self):\n+    def f(self):\n@@ class B:\n{RETURN}", SECOND),
    ],
)
def test_a_passage_lands_where_it_was_meant(text, body, wanted):
    assert updated(text, body) == wanted


@pytest.mark.parametrize(
    ("text", "body", "told"),
    [
        (TWINS, f"@@\n{RETURN}", "at line 3 and again at line 7"),
        (TWINS, f"@@ def f(self):\n{RETURN}", "at line 3 and again at line 7"),
        ("x\nx\ny\n", "@@\n-x\n+1\n@@\n-y\n+2", "at line 1 and again at line 2"),
        (TWINS, f"@@ class C:\n{RETURN}", "'class C:', was not found"),
        ("timeout=10\n", "@@\n-timeout=15\n+timeout=30", "The file has 'timeout=10' where the patch has 'timeout=15'"),
        ("a\nb\n", "@@\n-b\n+B\n@@\n-a\n+A", "in the file's order"),
        ("a\n", "@@\na\n+b", "its line 4, 'a'"),
        ("a\n", "@@\n a", "Nothing changes"),
        ("a\n", "@@\n-a\n*** End Patch\n*** Begin Patch", "its line 5"),
    ],
)
def test_a_passage_that_cannot_be_placed_says_what_to_fix(text, body, told):
    with pytest.raises(CallError) as refused:
        updated(text, body)
    assert told in str(refused.value)


def test_a_miss_quotes_nothing_from_a_secret_file():
    with pytest.raises(CallError) as refused:
        updated("TOKEN=hunter2\n", "@@\n-TOKEN=hunter\n+TOKEN=", secret=True)
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    ("patch", "told"),
    [
        ("", "starts with the line"),
        ("--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+b\n", "not a unified diff"),
        ("*** Begin Patch\n*** Add File: f\n+a", "cut short"),
        ("*** Begin Patch\n*** End Patch", "empty"),
        ("*** Begin Patch\n*** Copy File: f\n*** End Patch", "Start each file"),
        ("*** Begin Patch\n*** Add File: f\na\n*** End Patch", "starts with +"),
        ("*** Begin Patch\n*** Delete File: f\n-a\n*** End Patch", "no lines"),
        ("*** Begin Patch\n" + "*** Delete File: f\n" * 1001 + "*** End Patch", "in parts"),
    ],
    ids=range(8),
)
def test_a_malformed_patch_is_refused(patch, told):
    with pytest.raises(CallError) as refused:
        parse(patch)
    assert told in str(refused.value)
