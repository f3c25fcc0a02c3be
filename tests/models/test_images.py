"""Images: what counts as one, and how one reaches a model."""

import hashlib
import struct

import pytest

from jingwei import Image, Refused
from jingwei.core.generation import Message, Request
from jingwei.core.images import IMAGE_LIMIT
from jingwei.models.records import read_record
from tests.models.server import answer, ask, png

EXIF = b"\xff\xe1\x00\x0b" + b"\xff\xc0\x00\x11\x08\x00\x01\x00\x01"  # holds a thumbnail's frame
HEADERS = {
    "png": png(300, 200),
    "gif": b"GIF89a" + struct.pack("<HH", 300, 200),
    "jpeg": b"\xff\xd8" + EXIF + b"\xff\xff\xc2\x00\x11\x08" + struct.pack(">HH", 200, 300),
    "webp lossy": b"RIFF\0\0\0\0WEBPVP8 " + bytes(10) + struct.pack("<HH", 300, 200),
    "webp lossless": b"RIFF\0\0\0\0WEBPVP8L" + bytes(5) + struct.pack("<I", 299 | 199 << 14),
    "webp extended": b"RIFF\0\0\0\0WEBPVP8X" + bytes(8) + b"\x2b\x01\0\xc7\0\0",
}


def showing(*images):
    return Request(messages=(Message(role="user", content="What is it?", images=images),))


@pytest.mark.parametrize("kind", HEADERS)
def test_an_image_is_known_by_its_content_and_not_its_name(kind, tmp_path):
    (path := tmp_path / "照片.txt").write_bytes(HEADERS[kind])
    image = Image(path)
    assert (image.media_type, image.width, image.height) == (f"image/{kind.split()[0]}", 300, 200)
    assert image == Image(str(path)) == Image(HEADERS[kind])
    assert image.digest == hashlib.sha256(HEADERS[kind]).hexdigest() and "data" not in repr(image)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "not an image"),
        (b"%PDF-1.7", "not an image"),
        (png()[:18], "not an image"),
        (b"\xff\xd8" + EXIF, "not an image"),
        (b"GIF89a\0\0\0\0", "not an image"),
        (png() + bytes(IMAGE_LIMIT), "10 MiB"),
        ("missing.png", "no such file"),
        (".", "no such file"),
        ("a\0b", "no such file"),
        ("x" * 5000, "Cannot read"),
        (42, "path or bytes"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_what_is_not_a_usable_image_is_refused_with_its_cause(source, cause):
    with pytest.raises(Refused, match=cause) as caught:
        Image(source)
    assert caught.value.reason == "invalid"


async def test_a_model_that_does_not_declare_images_is_never_sent_one(send, server):
    error = await send(answer(), showing(Image(png())))
    assert error.kind == "unsupported" and "images=True" in str(error) and not server.requests


async def test_the_largest_image_can_be_sent_and_too_many_cannot(send, server):
    largest = Image(png().ljust(IMAGE_LIMIT, b"\0"))
    await send(answer(), showing(largest), images=True)
    picture, text = server.bodies()[0]["messages"][0]["content"]
    assert picture["image_url"]["url"] == f"data:image/png;base64,{largest.as_base64()}"
    assert text == {"type": "text", "text": "What is it?"}
    assert "50 MiB" in str(await send(answer(), showing(*[largest] * 6), images=True))


async def test_an_image_counts_by_its_size_in_pixels_and_does_not_skew_the_estimate_of_text(server, connect):
    gateway, small, large = connect(images=True), Image(png()), Image(png(1400, 1400))
    text = (await gateway.count(showing())).tokens
    assert (await gateway.count(showing(small, large))).tokens == text + 1200 + 2500
    server.says(answer(usage={"prompt_tokens": 256}))
    await gateway.generate(showing(small))
    assert (await gateway.count(ask("What is it?"))).tokens == text


async def test_a_record_holds_its_images(connect):
    written = []

    async def write(record):
        written.append(record.model_dump_json())

    await connect(images=True, recorder=write).generate(showing(Image(png())))
    assert read_record(written[0]).request.messages[0].images[0].data == png()
