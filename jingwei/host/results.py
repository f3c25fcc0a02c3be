"""Turn what a tool returned into the text that is recorded, and the images that go with it.

Values from other libraries, such as database rows, arrays and data frames, are known by their methods.
"""

import dataclasses
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Set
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


class UnusableResult(ValueError):
    """The tool ran, but what it returned cannot be recorded."""


def encode_result(value: Any, *, limit: int = 4 * MIB) -> EncodedResult:
    """Raises ValueError for what JSON cannot hold, and for a collection with over `limit` bytes in it.

    It also takes the outcome of `run_body`, which has been encoded already.
    """
    if isinstance(value, UnusableResult):
        raise value
    return value if isinstance(value, EncodedResult) else ResultEncoder(limit).encode(value)


class ResultEncoder:
    """Encodes one result. An error from the tool's own code, as in a generator, passes through unchanged."""

    def __init__(self, limit: int, seconds: float | None = None) -> None:
        self._images: list[Image] = []
        self._limit = limit
        self._deadline = math.inf if seconds is None else time.monotonic() + seconds
        self._size = 0
        """At most the bytes of JSON so far. It only has to stop a result that would never end."""

    def encode(self, value: Any) -> EncodedResult:
        try:
            plain = self.plain(value)
        except RecursionError:
            raise _too_deep() from None
        if isinstance(value, str | Image) and isinstance(plain, str):
            return EncodedResult(well_formed(str(plain)), False, tuple(self._images))
        return self.finished(plain)

    def finished(self, plain: Json) -> EncodedResult:
        try:
            return EncodedResult(well_formed(dumps(plain)), True, tuple(self._images))
        except RecursionError:
            raise _too_deep() from None
        except ValueError:
            raise UnusableResult(
                "The result holds a number with too many digits. Return it as text."
            ) from None

    def member(self, item: Any) -> Json:
        """An item of a collection."""
        self._size += 2  # a comma or a bracket, and at least one character
        if self._size > self._limit:
            raise UnusableResult(f"The result is over max_output={self._limit} bytes. Return less of it.")
        return self.plain(item)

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
                return self._model(value)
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
            if _is_numbered(value):
                return self._array(value)
            return self._object(value.items()) if value.index.is_unique else self._array(value.items())
        if _has(value, "tolist"):
            return self.plain(_numpy_value(value))
        if _has(value, "keys", "__getitem__") and not _has(value, "fetchone"):  # a row, as from sqlite3
            return self._object((name, value[name]) for name in value.keys())  # noqa: SIM118
        if isinstance(value, Iterable) and type(value).__module__ != "ipaddress":  # a network is one value
            return self._array(self._in_time(value))
        try:
            converted = to_jsonable_python(value)
        except ValueError:
            raise _not_json(value) from None
        return self.plain(converted)

    def _array(self, items: Iterable[Any]) -> list[Json]:
        return [self.member(item) for item in items]

    def _object(self, pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Json]:
        return {self._key(key): self.member(item) for key, item in pairs}

    def _key(self, key: Any) -> Json:
        plain = self.plain(key)
        return dumps(plain) if isinstance(plain, list | dict) else plain

    def _placeholder(self, image: Image) -> str:
        if image not in self._images:
            if len(self._images) == MOST_IMAGES:
                return f"[image, not shown: a result may hold {MOST_IMAGES}]"
            self._images.append(image)
        return f"[image {self._images.index(image) + 1}]"

    def _model(self, model: BaseModel) -> Json:
        """A model has its own JSON form, with its own rules for bytes. Only its images are kept out of it."""
        try:
            json = model.model_dump(mode="json", fallback=self.plain)
        except ValueError:
            raise _not_json(model) from None
        return self.plain(_restored(json, model))

    def _in_time(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if time.monotonic() > self._deadline:
                raise TimeoutError("The tool was still giving items at its timeout.")
            yield item


def _has(value: Any, *methods: str) -> bool:
    """Asks the class, because a row or a frame also has an attribute for each of its columns."""
    return all(hasattr(type(value), method) for method in methods)


def _restored(json: Json, original: Any) -> Any:
    """`json`, with the images and infinities that `original` holds put back in their places."""
    match json, original:
        case _, Image():
            return original
        case None, float() if math.isinf(original):
            return original
        case list(), list() | tuple() if len(json) == len(original):
            return [_restored(item, twin) for item, twin in zip(json, original, strict=True)]
        case dict(), Mapping():
            return {name: _restored(item, original.get(name)) for name, item in json.items()}
        case dict(), _:
            return {name: _restored(item, getattr(original, name, None)) for name, item in json.items()}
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


def _too_deep() -> UnusableResult:
    return UnusableResult(f"The result contains itself, or is nested too deeply. {_ADVICE}")


def _not_json(value: Any) -> UnusableResult:
    return UnusableResult(
        f"The result holds a value of type {type(value).__name__}, which is not JSON. {_ADVICE}"
    )
