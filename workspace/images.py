"""Checks a picture, and scales it down to what every provider accepts."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..domain.errors import CallError
from ..domain.messages import Image
from .blobs import Blobs, digest_of

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
MAX_BYTES = 20_000_000
TOO_LARGE = f"is larger than {MAX_BYTES / 1e6:g} MB. Scale it down, or save it as a JPEG."
MAX_PIXELS = 64_000_000
_SENT_BYTES = 3_750_000
"""Anthropic takes 5 MB of base64."""
_SENT_SIDE = 2000
"""Anthropic refuses a longer side in a request with more than 20 images, and any thread may come to have as many."""
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")


def checked_image(data: bytes, name: str) -> Image:
    """The picture as it is, or a smaller copy. Raises `CallError` for one that is corrupt or too large to decode."""
    from PIL import Image as Pillow

    if len(data) > MAX_BYTES:
        raise CallError(f"{name} {TOO_LARGE}")
    too_large = CallError(f"{name} has more than {MAX_PIXELS / 1e6:g} million pixels. Scale it down, or crop it.")
    try:
        with Pillow.open(io.BytesIO(data), formats=_FORMATS) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise too_large
            picture.load()
            # A camera's JPEG with a second picture inside is read as MPO.
            kind = "jpeg" if picture.format == "MPO" else str(picture.format).lower()
            if max(picture.size) > _SENT_SIDE or len(data) > _SENT_BYTES:
                kind, data = _scaled(picture, is_photo=kind == "jpeg")
    except (Pillow.DecompressionBombError, Pillow.DecompressionBombWarning):
        raise too_large from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise CallError(
            f"{name} is damaged, or is not a PNG, JPEG, GIF or WebP image. Save it again as one."
        ) from error
    return Image(f"image/{kind}", digest_of(data), data)


def _scaled(picture: "Picture", *, is_photo: bool) -> tuple[str, bytes]:
    """The format and the bytes of an upright copy. PNG keeps a screenshot's text sharp, so it is tried first."""
    from PIL import Image as Pillow
    from PIL import ImageOps

    if picture.mode == "I;16":  # a conversion would clip its 16 bits to white
        picture = picture.point(lambda value: value / 256)  # pyright: ignore[reportUnknownMemberType]
    picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    picture.thumbnail((_SENT_SIDE, _SENT_SIDE), Pillow.Resampling.LANCZOS)
    ImageOps.exif_transpose(picture, in_place=True)
    if not is_photo:
        picture.save(file := io.BytesIO(), "PNG", icc_profile=None)
        if file.tell() <= _SENT_BYTES:
            return "png", file.getvalue()
    on_white = Pillow.alpha_composite(Pillow.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    on_white.convert("RGB").save(file := io.BytesIO(), "JPEG", quality=85)
    return "jpeg", file.getvalue()


def stored(blobs: Blobs, images: Sequence[Image]) -> Sequence[Image]:
    """Saves the images' bytes, so that the ledger may refer to them."""
    if images:
        blobs.put_many([(image.digest, image.data) for image in images])
    return images
