"""Turn what a tool returned into the text that is recorded, and the images that go with it.

Values from other libraries, such as database rows, arrays and data frames, are known by their methods.
"""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Set
from enum import Enum
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from jingwei.core.data import MIB, Json, dumps, well_formed
from jingwei.core.images import Image

MOST_IMAGES = 32

_ADVICE = "Return text, or data that JSON can hold."


class EncodedResult(NamedTuple):
    text: str
    is_json: bool
    images: tuple[Image, ...] = ()
    """In `text`, `[image 1]` stands for the first of these."""


def encode_result(value: Any, *, limit: int = 4 * MIB) -> EncodedResult:
    """Raises ValueError for what JSON cannot hold, and for a collection with over `limit` bytes in it."""
    if isinstance(value, EncodedResult):
        return value
    encoder = _Encoder(limit)
    try:
        plain = encoder.plain(value)
        is_text = isinstance(value, str | Image) and isinstance(plain, str)
        text = plain if is_text else dumps(plain)
    except RecursionError:
        kind = type(value).__name__
        raise ValueError(
            f"The result, a {kind}, contains itself or is nested too deeply. {_ADVICE}"
        ) from None
    return EncodedResult(well_formed(str(text)), not is_text, tuple(encoder.images))


class _Encoder:
    def __init__(self, limit: int) -> None:
        self.images: list[Image] = []
        self._limit = limit
        self._size = 0
        """At most the bytes of JSON so far. It only has to stop a result that would never end."""

    def plain(self, value: Any) -> Json:
        # pydantic alone would drain an endless generator, guess that bytes are text, and let NaN through.
        match value:
            case Enum():
                return self.plain(value.value)
            case str():
                self._size += len(value)
                return value
            case float() if not math.isfinite(value):
                return None if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
            case None | int() | float():
                return value
            case Image():
                return self._placeholder(value)
            case Mapping():
                return self._object(value.items())
            case list() | Set():
                return self._array(value)
            case bytes() | bytearray() | memoryview() | type():
                raise _not_json(value)
            case BaseModel():
                return self.plain(_model_json(value))
        if dataclasses.is_dataclass(value):
            return self._object(
                (field.name, getattr(value, field.name)) for field in dataclasses.fields(value)
            )
        return self._foreign(value)

    def _foreign(self, value: Any) -> Json:
        if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
            return None
        if _has(value, "_asdict"):  # a named tuple, or a row from SQLAlchemy or a database driver
            return self.plain(value._asdict())
        if _has(value, "iter_rows", "to_dicts"):  # a Polars frame
            return self._array(value.iter_rows(named=True))
        if _has(value, "to_pylist"):  # an Arrow table or array
            return self.plain(value.to_pylist())
        if _has(value, "itertuples", "reset_index"):
            return self._array(_pandas_rows(value))
        if _has(value, "reset_index", "items"):  # a pandas Series
            return self._array(value) if _is_numbered(value) else self._array(_pandas_rows(value.to_frame()))
        if _has(value, "tolist"):
            return self.plain(_numpy_value(value))
        if _has(value, "keys", "__getitem__") and not _has(value, "fetchone"):  # a row, as from sqlite3
            return self._object((name, value[name]) for name in value.keys())  # noqa: SIM118
        if isinstance(value, Iterable) and type(value).__module__ != "ipaddress":
            return self._array(value)
        try:
            return self.plain(to_jsonable_python(value))
        except ValueError:
            raise _not_json(value) from None

    def _array(self, items: Iterable[Any]) -> list[Json]:
        return [self._member(item) for item in items]

    def _object(self, pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Json]:
        return {self._key(key): self._member(item) for key, item in pairs}

    def _member(self, item: Any) -> Json:
        self._size += 2  # a comma or a bracket, and at least one character
        if self._size > self._limit:
            raise ValueError(f"The result is over max_output={self._limit} bytes. Return less of it.")
        return self.plain(item)

    def _key(self, key: Any) -> Json:
        plain = self.plain(key)
        return dumps(plain) if isinstance(plain, list | dict) else plain

    def _placeholder(self, image: Image) -> str:
        if image not in self.images:
            if len(self.images) == MOST_IMAGES:
                raise ValueError(f"The result holds more than {MOST_IMAGES} images. Return fewer.")
            self.images.append(image)
        return f"[image {self.images.index(image) + 1}]"


def _has(value: Any, *methods: str) -> bool:
    """Asks the class, because a row or a frame also has an attribute for each of its columns."""
    return all(hasattr(type(value), method) for method in methods)


def _model_json(model: BaseModel) -> Any:
    """A model has its own JSON form, with its own rules for bytes. Only its images are kept out of that."""
    try:
        json = model.model_dump(mode="json", fallback=_unknown_in_model)
    except ValueError:
        raise _not_json(model) from None
    return _with_images(json, model)


def _unknown_in_model(value: Any) -> Json:
    return _Encoder(4 * MIB).plain(value)


def _with_images(json: Json, original: Any) -> Any:
    """`json`, with each image that `original` holds put back in its place."""
    match json, original:
        case _, Image():
            return original
        case list(), list() | tuple() if len(json) == len(original):
            return [_with_images(item, twin) for item, twin in zip(json, original, strict=True)]
        case dict(), Mapping():
            return {name: _with_images(item, original.get(name)) for name, item in json.items()}
        case dict(), _:
            return {name: _with_images(item, getattr(original, name, None)) for name, item in json.items()}
    return json


def _is_numbered(table: Any) -> bool:
    """Whether a pandas index only numbers the rows. Any other, such as a group's name, is data."""
    return list(table.index.names) == [None] and table.index.dtype.kind == "i"


def _pandas_rows(frame: Any) -> Iterable[dict[Any, Any]]:
    if not _is_numbered(frame):
        frame = frame.reset_index(allow_duplicates=True)
    return (dict(zip(frame.columns, row, strict=True)) for row in frame.itertuples(index=False, name=None))


def _numpy_value(value: Any) -> Any:
    """`tolist` would make a time a bare count of nanoseconds, and a record a tuple with no names."""
    dtype = getattr(value, "dtype", None)
    if getattr(dtype, "kind", None) in ("M", "m"):
        return value.astype(str).tolist()
    if names := getattr(dtype, "names", None):
        return list(value) if value.ndim else {name: value[name] for name in names}
    plain = value.tolist()
    return float(plain) if type(plain) is type(value) else plain  # a long double stays one


def _not_json(value: Any) -> ValueError:
    return ValueError(
        f"The result holds a value of type {type(value).__name__}, which is not JSON. {_ADVICE}"
    )
