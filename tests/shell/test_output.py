import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.shell import output, spool

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)


@pytest.mark.parametrize(
    ("printed", "text"),
    [
        (r"\e[31mred\e[0m \e]0;title\a\e(Bplain\a", "red plain"),
        (r"10%%\r50%%\r100%%\ndone\r\n", "100%\ndone\n"),
        (r"one\e[2K\e[1Gtwo", "two"),
        (r"wait|\b/\bed", "waited"),
        (r"caf\xe9 \xe2\x82\xac", "caf\ufffd €"),
        (r"\xee\xf8\xe8\xe1\xea\xe0 \xf4\xe0\xe9\xeb: 7", "\ufffd" * 6 + " " + "\ufffd" * 4 + ": 7"),
        (r"kept\nold\nold\n\e[2Anew\n", "kept\nnew\n"),
        (r"one\ntwo\n\e[2A\e[2B", "one\ntwo\n"),
        (r"a\0b\0", "a\nb\n"),
    ],
)
async def test_output_is_plain_text(bench, printed, text):
    assert (await bench.run(f"printf '{printed}'"))[1] == text


@pytest.mark.parametrize("source", ["/dev/urandom", "/dev/zero"])
async def test_binary_output_is_summarised(bench, source):
    assert (await bench.run(f"head -c 5000 {source}"))[1] == "[5,000 bytes of binary output]"


async def test_text_among_binary_output_is_kept(bench):
    text = (await bench.run("head -c 5000 /dev/zero; echo; echo tar: failed"))[1]
    assert text == "[5,013 bytes of binary output; its text follows]\ntar: failed"


async def test_output_can_be_read_on_from_where_it_ended(bench):
    process = await bench.ready("stty -echo; echo ready; read; echo more", terminal=True)
    first = bench.shell.output(bench.call)
    await process.write("\n")
    await process.ended
    assert bench.shell.output(bench.call, start=first.end).text == "more\n"
    assert bench.shell.output(bench.call, start=10**9).text == bench.shell.output("unknown").text == ""


async def test_a_flood_keeps_its_head_and_tail_in_bounded_space(bench):
    process = await bench.ready("echo ready; yes € | head -c 200000000; echo last; sleep 30")
    await bench.printed("last")
    assert bench.guard_and_keeper()[0].memory_info().rss < 50e6
    process.stop()
    await process.ended
    kept = bench.shell.output(bench.call, limit=1001)
    assert kept.end == 200_000_011
    assert kept.text.startswith("ready\n€\n") and kept.text.endswith("€\nlast\n")
    assert "bytes left out" in kept.text and "\ufffd" not in kept.text and len(kept.text.encode()) < 1100
    assert sum(map(len, bench.shown)) < 20e6
    assert sum(path.stat().st_size for path in bench.state.iterdir()) < 25e6


async def test_a_full_disk_costs_the_middle_of_the_output_and_nothing_else(bench):
    owner = bench.owner("seq 500000; echo last", "small_disk")
    await bench.printed("last")
    owner.communicate("\n")
    assert bench.text.startswith("1\n2\n") and bench.text.endswith("499999\n500000\nlast\n")
    assert (await bench.shell.recover("theirs")).exit.status == 0


async def test_a_secret_is_masked_on_disk_and_on_screen_across_chunks(bench):
    front, back = bench.secret[:12], bench.secret[12:]
    process = await bench.ready(f"stty -echo; printf 'ready {front}'; read; echo {back} end", terminal=True)
    await process.write("\n")
    await process.ended
    assert bench.text == "".join(bench.shown) == "ready [secret] end\n"
    assert not any(front.encode() in path.read_bytes() for path in bench.state.iterdir())


@pytest.mark.system
@seeded
@given(st.lists(st.sampled_from([b"abab", b"ab", b"c", b"-", b"ababababc", b"babababa"])), st.data())
def test_no_cut_lets_a_secret_through_or_harms_other_text(pieces, data):
    secrets, stream = [b"ababababc", b"babababa"], b"".join(pieces)
    masker, passed, rest = spool.Masker(secrets), b"", stream
    while rest:
        size = data.draw(st.integers(1, 12))
        passed += masker.feed(rest[:size]) + (masker.flush() if data.draw(st.integers(0, 5)) == 5 else b"")
        rest = rest[size:]
    passed += masker.flush()
    assert not any(secret in passed for secret in secrets)
    assert passed.count(b"-") == stream.count(b"-")
    assert passed == stream or any(secret in stream for secret in secrets)


def test_every_excerpt_of_a_wrapped_ring_is_true_to_the_stream():
    stream = b"".join(b"%09d" % number * 100 + b"\n" for number in range(45_000))
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        writer = spool.Spool(file.fileno())
        for at in range(0, len(stream), 65_000):
            writer.append(stream[at : at + 65_000])
        borders = [
            0,
            spool.HEAD_BYTES,
            len(stream) - spool.RING_BYTES,
            spool.HEAD_BYTES + 2 * spool.RING_BYTES,
            len(stream),
        ]

        @seeded
        @given(st.sampled_from(borders), st.integers(-3000, 3000), st.integers(0, 5000))
        def check(border, offset, limit):
            start = max(0, border + offset)
            wanted = stream[start : start + 5001].decode()
            text = output.read(Path(file.name), start, limit).text
            if len(wanted) <= limit:
                assert text == wanted
                return
            head, _, rest = text.partition("[... ")
            count, _, tail = rest.partition(" bytes left out ...]")
            head, tail = head.removesuffix("\n"), tail.removeprefix("\n")
            assert wanted.startswith(head) and stream.endswith(tail.encode())
            assert limit - 1 <= len(head + tail) <= limit
            assert int(count.replace(",", "")) == len(stream) - start - limit

        check()
