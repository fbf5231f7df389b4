"""Reads outside the workspace, and of pictures."""

import io
from contextlib import closing

import pytest
from kit import states
from PIL import Image

from interlock import call, calls, say
from interlock.workspace.blobs import Blobs, digest_of

TOOLS = ["read_file", "list_files", "search"]


@pytest.fixture
def docs(shop):
    for name in ("docs/notes", "private/notes", "user/.aws/config", "state/notes"):
        (shop.root / name).parent.mkdir(exist_ok=True)
        (shop.root / name).write_text("QUINCE" if name == "docs/notes" else "MEDLAR")
    return shop.root / "docs"


def look(tool, folder, name="notes"):
    if tool == "search":
        return call(tool, pattern="[A-Z]{6}", path=str(folder))
    return call(tool, path=f"{folder}/{name}" if tool == "read_file" else str(folder))


@pytest.mark.parametrize("tool", TOOLS)
async def test_a_read_outside_asks_and_one_inside_does_not(shop, harness, docs, tool):
    shop.model.will(calls(look(tool, shop.ws, "a.conf"), look(tool, docs)), say("Done."))
    waiting = await harness.run("go")
    assert states(waiting.calls) == ["done", "proposed"]
    await harness.approve(waiting.pending.id)
    expected = {"read_file": "1\tQUINCE", "list_files": f"{docs}/notes", "search": f"{docs}/notes:1: QUINCE"}
    assert shop.model.results()[1] == expected[tool]


async def test_under_all_it_does_not_ask_and_globs_work_there(shop, free, docs):
    (shop.root / "alias").symlink_to(docs)
    globs = ["notes", "docs/*", f"{docs}/n*"]
    listings = [call("list_files", path=str(shop.root if "/" in glob else docs), glob=glob) for glob in globs]
    shop.model.will(calls(look("read_file", shop.root / "alias"), *listings), say("Done."))
    await free.run("go")
    assert [text.split("\n")[0] for text in shop.model.results()] == ["1\tQUINCE", *[f"{docs}/notes"] * 3]


@pytest.mark.parametrize("mode", ["ask", "all"])
def test_state_credentials_and_links_that_lead_out_are_refused_unasked(shop, docs, mode):
    (shop.ws / "out").symlink_to(docs)
    (docs / "cloud").symlink_to(shop.root / "user/.aws")
    folders = [shop.home, shop.root / "user/.aws", "~/.aws", docs / "cloud", "out", shop.ws / "out", "../docs"]
    shop.model.will(calls(*(look(tool, folder) for tool in TOOLS for folder in folders)), say("Done."))
    assert set(states(shop.cli("run", "go", "--approve", mode)["calls"])) == {"failed"}
    assert not [text for text in shop.model.results() if "not exist" in text]


async def test_a_search_or_listing_of_a_parent_passes_over_state_and_credentials(shop, free, docs):
    (shop.root / "private/notes").unlink()
    shop.model.will(calls(look("search", shop.root), look("list_files", shop.root)), say("Done."))
    await free.run("go")
    matches, listing = shop.model.results()
    assert "QUINCE" in matches and "MEDLAR" not in matches
    assert "docs/notes" in listing and "state/notes" not in listing and ".aws/config" not in listing


@pytest.mark.parametrize("tool", TOOLS)
async def test_a_link_that_appears_after_the_request_is_not_followed(shop, harness, docs, tool):
    shop.model.will(calls(look(tool, docs)), say("Done."))
    pending = (await harness.run("go")).pending
    docs.rename(shop.root / "moved")
    docs.symlink_to("private")
    assert states((await harness.approve(pending.id)).calls) == ["failed"]
    assert "through a symlink" in shop.model.results()[0]


def picture(size, kind="PNG"):
    data = io.BytesIO()
    Image.effect_noise(size, 50).save(data, kind)
    return data.getvalue()


async def test_a_picture_is_stored_under_its_real_type(shop, harness):
    data = picture((20, 20), "JPEG")
    (shop.ws / "shot.PNG").write_bytes(data)
    shop.model.will(calls(call("read_file", path="shot.PNG")), say("Done."))
    await harness.run("go")
    assert f"[shot.PNG is an image (image/jpeg, {len(data)} bytes).]" in str(shop.model.requests[-1])
    with closing(Blobs(shop.home / "blobs")) as blobs:
        assert blobs.get(digest_of(data)) == data


async def test_a_bad_picture_fails_with_its_cause_and_the_run_goes_on(shop, harness):
    files = {"cut.png": picture((90, 90))[:900], "empty.gif": b""}
    files["heavy.jpg"] = bytes(21_000_000)
    for name, data in files.items():
        (shop.ws / name).write_bytes(data)
    shop.model.will(calls(*(call("read_file", path=name) for name in files)), say("Done."))
    status = await harness.run("go")
    assert (status.run.state, set(states(status.calls))) == ("completed", {"failed"})
    for result, cause in zip(shop.model.results(), ["damaged", "damaged", "20 MB"], strict=True):
        assert cause in result
