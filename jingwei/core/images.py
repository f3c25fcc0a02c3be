"""A picture for a model to look at. Only its header is read: the model's server decodes it."""

import base64
import hashlib
import math
import struct
from dataclasses import dataclass, field
from pathlib import Path

from pydantic_core import core_schema

from jingwei.core.data import MIB
from jingwei.core.errors import Refused

IMAGE_LIMIT = 10 * MIB

# Vision models spend about a token on each square of 28 pixels. Some scale a small picture up first,
# and servers scale a large one down, so the estimate has a floor and a ceiling.
_SQUARE, _LEAST_TOKENS, _MOST_TOKENS = 28, 1200, 2560

# The JPEG segments that start a frame, and so hold its size.
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


@dataclass(frozen=True, init=False)
class Image:
    """A PNG, JPEG, GIF or WebP picture of at most 10 MiB, from a file's path or from its bytes."""

    data: bytes = field(repr=False, compare=False)
    media_type: str
    width: int
    height: int
    digest: str
    """The SHA-256 of `data`, in hexadecimal."""

    def __init__(self, source: str | Path | bytes | bytearray | memoryview) -> None:
        if isinstance(source, str | Path):
            name, data = f"The file {str(source)[:200]!r}", _read(Path(source))
        elif isinstance(source, bytes | bytearray | memoryview):
            name, data = "The data", bytes(source)
        else:
            raise Refused("invalid", f"An Image takes a file's path or bytes, not {type(source).__name__}.")
        if len(data) > IMAGE_LIMIT:
            limit = f"{IMAGE_LIMIT // MIB} MiB"
            raise Refused("invalid", f"{name} is over the limit of {limit} for an image. Scale it down.")
        try:
            media_type, width, height = _header(data)
        except (ValueError, IndexError, struct.error):
            width = height = 0
        if not (width and height):
            raise Refused("invalid", f"{name} is not an image in PNG, JPEG, GIF or WebP format.")
        digest = hashlib.sha256(data).hexdigest()
        vars(self).update(data=data, media_type=media_type, width=width, height=height, digest=digest)

    @property
    def tokens(self) -> int:
        """What the picture takes of a model's window. The estimate errs high for most models."""
        squares = math.ceil(self.width / _SQUARE) * math.ceil(self.height / _SQUARE)
        return min(max(squares, _LEAST_TOKENS), _MOST_TOKENS)

    def as_base64(self) -> str:
        return base64.b64encode(self.data).decode()

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        """In JSON an image is its bytes in Base64. A string from JSON is never taken for a path."""
        decoded = core_schema.no_info_after_validator_function(_from_base64, core_schema.str_schema())
        return core_schema.json_or_python_schema(
            json_schema=decoded,
            python_schema=core_schema.is_instance_schema(cls),
            serialization=core_schema.plain_serializer_function_ser_schema(cls.as_base64, when_used="json"),
        )


def _from_base64(text: str) -> Image:
    try:
        return Image(base64.b64decode(text))
    except Refused as refusal:
        raise ValueError(str(refusal)) from None


def _read(path: Path) -> bytes:
    """At most one byte more than the limit, so that a huge file is refused quickly."""
    try:
        if path.expanduser().is_file():
            with path.expanduser().open("rb") as file:
                return file.read(IMAGE_LIMIT + 1)
        cause = "there is no such file"
    except OSError as error:
        cause = str(error.strerror).lower()
    raise Refused("invalid", f"Cannot read the image {str(path)[:200]!r}: {cause}.")


def _header(data: bytes) -> tuple[str, int, int]:
    """The media type, the width and the height."""
    if data.startswith(b"\x89PNG\r\n\x1a\n") and data[12:16] == b"IHDR":
        width, height = struct.unpack_from(">II", data, 16)
        return "image/png", width, height
    if data.startswith((b"GIF87a", b"GIF89a")):
        width, height = struct.unpack_from("<HH", data, 6)
        return "image/gif", width, height
    if data.startswith(b"\xff\xd8"):
        return "image/jpeg", *_jpeg_size(data)
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return "image/webp", *_webp_size(data)
    raise ValueError


def _jpeg_size(data: bytes) -> tuple[int, int]:
    at = 2
    while data[at] == 0xFF:
        marker = data[at + 1]
        if marker in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, at + 5)
            return width, height
        if marker == 0xFF:  # padding before a marker
            at += 1
        else:
            at += 2 + struct.unpack_from(">H", data, at + 2)[0]
    raise ValueError


def _webp_size(data: bytes) -> tuple[int, int]:
    match data[12:16]:
        case b"VP8 ":  # lossy
            width, height = struct.unpack_from("<HH", data, 26)
            return width & 0x3FFF, height & 0x3FFF
        case b"VP8L":  # lossless
            (bits,) = struct.unpack_from("<I", data, 21)
            return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
        case b"VP8X":  # with transparency or animation
            width, height = struct.unpack_from("3s3s", data, 24)
            return int.from_bytes(width, "little") + 1, int.from_bytes(height, "little") + 1
    raise ValueError
