import base64
import io
import random
import sqlite3
from contextlib import closing

import pytest
from PIL import Image

from interlock import UsageError, say
from interlock.workspace.images import checked_image


def picture(size=(40, 30), kind="PNG"):
    data = io.BytesIO()
    Image.new("RGB", size, "red").save(data, kind)
    return data.getvalue()


def saved(image, kind="PNG", **options):
    image.save(data := io.BytesIO(), kind, **options)
    return data.getvalue()


def huge():
    return saved(Image.new("1", (10_000, 9_000)))


def opened(image):
    return Image.open(io.BytesIO(image.data))


@pytest.mark.parametrize(
    ("mode", "colour", "seen"),
    [("RGB", "red", (255, 0, 0)), ("LA", (9, 0), (0, 0, 0, 0)), ("I;16", 32768, (128, 128, 128)), ("1", 1, (255,) * 3)],
)
def test_a_wide_image_is_scaled_down_and_looks_the_same(mode, colour, seen):
    small = opened(checked_image(saved(Image.new(mode, (9000, 90), colour)), "it"))
    assert (small.format, small.size, small.getpixel((5, 5))) == ("PNG", (2000, 20), seen)


def test_a_photo_is_turned_upright_as_it_is_scaled():
    exif = Image.Exif()
    exif[0x0112] = 6
    small = checked_image(saved(Image.new("RGB", (4000, 100)), "JPEG", exif=exif), "it")
    assert (small.media_type, opened(small).size) == ("image/jpeg", (50, 2000))


def test_a_heavy_image_is_made_light_enough_and_a_small_one_stays_as_it_is():
    noise = Image.frombytes("RGB", (1200, 1200), random.Random(1).randbytes(3 * 1200 * 1200))
    assert len(checked_image(saved(noise), "it").data) < 3_750_000 < len(saved(noise))
    assert checked_image(picture((2000, 9)), "it").data == picture((2000, 9))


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
        (huge(), "more than 64 million pixels"),
        (picture() + bytes(20_000_000), "larger than 20 MB"),
    ],
    ids=["missing", "text", "cut", "huge", "large"],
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
