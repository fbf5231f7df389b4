import re

import pytest
from kit import KEY, gate, shell, until

from interlock import call, calls, say

BAR = r"for i in $(seq 3000); do printf '\r\033[32mfetching %5d [##########]\033[0m' $i; done; echo"
FRAMES = r"echo; echo; for i in $(seq 3000); do printf '\033[2Afirst bar %d\nsecond bar %d\n' $i $i; done"


async def told(shop, item):
    """The call's id and result, from a harness of its own."""
    shop.model.will(calls(item), say("Done."))
    async with shop.harness(approve="all") as harness:
        made = (await harness.run("go", thread="t")).calls[0].id
        return made, await harness.result(made)


async def lines(shop, job, **more):
    return (await told(shop, call("job_output", job=job, **more)))[1].split("\n")


async def test_a_cut_names_its_call_and_lines_and_they_can_be_read_after_a_restart(shop):
    made, result = await told(shop, shell("seq 30000"))
    before, first, last, after = map(int, re.search(r"(\d+)\n\[\.\.\. lines (\d+)-(\d+) .*\n(\d+)", result).groups())
    assert (before + 1, after - 1) == (first, last)
    assert f'job="{made}" and offset={first}' in result
    assert (await lines(shop, made, offset=first, limit=2))[1:] == [str(first), str(first + 1)]
    heading, *page = await lines(shop, made, offset=20_000)
    assert page == [str(number) for number in range(20_000, 25_000)]
    assert "offset=25000" in heading
    assert "ends at line 30000" in (await lines(shop, made, offset=30_001))[0]


async def test_a_short_output_is_read_from_its_result(shop):
    made, _ = await told(shop, shell("seq 3; touch new"))
    assert not list((shop.home / "calls").glob("*.output"))
    assert (await lines(shop, made, offset=2))[1:] == ["2", "3"]


async def test_a_long_output_whose_file_is_gone_says_so(shop):
    made, _ = await told(shop, shell("seq 30000"))
    (shop.home / "calls" / f"{made}.output").unlink()
    assert "no longer kept" in (await lines(shop, made))[0]


async def test_a_jobs_later_output_is_numbered_from_its_start(shop, free):
    shop.model.will(calls(shell(f"seq 100; {gate()}; seq 101 30000")), say("Waiting."), say("Done."))
    await free.run("go", thread="t", follow=False)
    await shop.at_gate()
    job = (await free.ps())[0].id
    await free.background(job)
    await until(lambda: len(shop.model.requests) == 2)
    shop.open_gate()
    await free.finished("t")
    before, first = re.search(r"(\d+)\n\[\.\.\. lines (\d+)", await free.result(job)).groups()
    assert int(before) + 1 == int(first)


async def test_one_huge_line_is_cut_too(shop):
    made, result = await told(shop, shell("head -c 30000000 /dev/zero | tr '\\0' x; echo end"))
    assert len(result) < 31_000
    assert result.endswith("xend\n")
    assert len("".join(await lines(shop, made))) < 31_000


@pytest.mark.parametrize(
    ("bar", "left"), [(BAR, "fetching  3000 [##########]"), (FRAMES, "first bar 3000\nsecond bar 3000")], ids=["1", "2"]
)
async def test_progress_bars_do_not_push_out_other_lines(shop, bar, left):
    _, result = await told(shop, shell(f"{bar}; echo checksum failed; {bar}"))
    assert result == f"Exit status 0.\nOutput:\n{left}\nchecksum failed\n{left}\n"


async def test_a_secret_that_escape_codes_divide_stays_masked(shop):
    shop.write("log", "x\n" * 20_000 + f"{KEY[:9]}\x1b[0m{KEY[9:]}\n" + "x\n" * 20_000)
    made, _ = await told(shop, shell("cat log"))
    assert (await lines(shop, made, offset=20_001, limit=1))[1:] == ["[secret]"]


async def test_caches_are_recorded_but_not_told(shop, free):
    shop.model.will(calls(shell("touch real.py x.pyc")), say("Done."))
    done = await free.run("go")
    assert shop.model.results()[0].endswith("Files changed while it ran: real.py (created).")
    assert {effect.path for effect in done.effects} == {"real.py", "x.pyc"}
