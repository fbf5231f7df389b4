"""`git apply` turns a thread's patch into the same bytes and modes."""

import shutil

import pytest
from draft_kit import drafted, needs_overlays, picture
from git_rig import sh
from kit import KEY

from interlock import UsageError
from interlock.domain.diffs import parse_diff

START = r"""
printf 'a\r\nb\r\n' > crlf; printf 'caf\xe9\n' > latin; printf '\0old' > bin; : > was-empty; echo x > swap
echo x > mode; mkdir folder; echo x > folder/in; ln -s a.conf link; ln -s a.conf was-link
"""
WORK = r"""
printf 'c\r\n' >> crlf; printf '\xe0' >> latin; printf '\0new' > bin; rm was-empty b.conf; : > empty; chmod +x mode
rm swap; mkdir swap; echo y > swap/in; rm -r folder; echo y > folder; ln -sf c.conf link; rm was-link; echo y > was-link
echo y > $'odd \t"\n\xff'; echo y > ./-x; printf 'a\r\n' > new.txt; printf '\0' > go; chmod +x go
"""


def apply(shop, folder, data):
    (file := shop.root / "the.patch").write_bytes(data)
    sh(folder, f"git apply '{file}'")


@needs_overlays
async def test_a_drafts_patch_in_a_subfolder_of_a_repository(shop):
    sh(shop.ws, f"{START} git init -q ..")
    shutil.copytree(shop.ws, expected := shop.root / "expected", symlinks=True)
    sh(expected, WORK)
    async with shop.harness(approve="draft") as harness:
        await drafted(shop, harness, f"{WORK} mkdir hollow")
    child = shop.spawn("diff", "t", "--patch")
    data, said = child.communicate()
    apply(shop, shop.ws, data)
    assert picture(shop.ws) == picture(expected)
    assert said == b"Git does not keep empty folders: hollow.\n"


async def test_a_runs_patch_outside_a_repository_makes_it_again_after_an_undo(shop):
    sh(shop.ws, START)
    async with shop.harness(approve="all") as harness:
        await drafted(shop, harness, WORK, "echo '* text' > .gitattributes; echo again >> crlf")
        expected = picture(shop.ws)
        await harness.undo("t")
        apply(shop, shop.ws, (await harness.patch("t")).data)
    assert picture(shop.ws) == expected


async def test_a_patch_that_would_show_the_key_is_refused(shop):
    shop.write("keys", f"{KEY}\n")
    async with shop.harness(approve="all") as harness:
        await drafted(shop, harness, "echo x >> keys")
        with pytest.raises(UsageError, match="keys"):
            await harness.patch("t")


@pytest.mark.parametrize("work", [": > empty", "chmod +x b.conf", r"printf '\0' > bin", r"printf 'x\r\n' > crlf"])
async def test_git_refuses_a_shown_diff_rather_than_apply_a_part_of_it(shop, work):
    async with shop.harness(approve="all") as harness:
        await drafted(shop, harness, f"echo x >> a.conf; {work}")
        first, other = (effect.diff for effect in (await harness.diff("t")).effects)
        await harness.undo("t")
    with pytest.raises(AssertionError, match="error: "):
        apply(shop, shop.ws, (first + other).encode())
    apply(shop, shop.ws, first.encode())
    assert len(parse_diff(first + other).files) == 2 and "diff --git" not in str(parse_diff(other))
