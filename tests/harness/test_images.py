import base64
import io
import sqlite3
from contextlib import closing

import pytest
from PIL import Image

from interlock import UsageError, say


def picture(size=(40, 30), kind="PNG"):
    data = io.BytesIO()
    Image.new("RGB", size, "red").save(data, kind)
    return data.getvalue()


@pytest.mark.system
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_an_image_stays_in_the_conversation_after_its_file_is_gone_and_gc_has_run(shop, api):
    (shop.ws / "shot.png").write_bytes(data := picture(kind="JPEG"))
    shop.model.will(say("Red."), say("Still red."))
    shop.cli("run", "what is this?", "--thread", "t", "--image", "shot.png", "--api", api)
    (shop.ws / "shot.png").unlink()
    shop.cli("gc", "--older-than", "0")
    shop.cli("run", "and now?", "--thread", "t")
    for request in shop.model.requests:
        assert base64.b64encode(data).decode() in str(request)
        assert "image/jpeg" in str(request)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "cannot be read: No such file"),
        (b"plain text", "is not a PNG"),
        (picture((900, 900))[:-400], "is damaged"),
        (picture((8001, 1)), "more than 8,000 pixels"),
        (picture() + bytes(4_000_000), "larger than 3.75 MB"),
    ],
    ids=["missing", "text", "cut", "wide", "large"],
)
async def test_an_unusable_image_is_refused_before_a_thread_exists(shop, harness, data, cause):
    if data:
        (shop.ws / "shot.png").write_bytes(data)
    with pytest.raises(UsageError, match=cause):
        await harness.run("look", images=[shop.ws / "shot.png"])
    assert await harness.threads() == []


async def test_a_thread_goes_on_when_an_images_saved_copy_is_lost(shop, harness):
    (shop.ws / "shot.png").write_bytes(picture())
    shop.model.will(say("Red."), say("OK"))
    await harness.run("look", thread="t", images=[shop.ws / "shot.png"])
    with closing(sqlite3.connect(shop.home / "blobs/blobs.db")) as db, db:
        db.execute("DELETE FROM blobs")
    assert (await harness.run("again", thread="t")).run.answer == "OK"
    assert "An image was here" in shop.model.heard()
