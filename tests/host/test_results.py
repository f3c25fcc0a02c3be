import enum
import ipaddress
import itertools
import json
import math
import sqlite3
from collections import namedtuple
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from types import MappingProxyType
from typing import Any
from uuid import UUID

import numpy
import pandas
import pytest
from pydantic import BaseModel, Field

from jingwei.core.images import Image
from jingwei.host.results import MOST_IMAGES, encode_result
from tests.host.samples import gif


class Colour(enum.StrEnum):
    RED = "red"


class Record(BaseModel):
    value: Any


@dataclass
class Box:
    value: Any


def data(value):
    return json.loads(encode_result(value).text)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ('{"茶": 1}', ('{"茶": 1}', False)),
        ("a\ud800", ("a\ufffd", False)),
        (Colour.RED, ("red", False)),
        (None, ("null", True)),
        ({"茶\udc00": (1, 2.5, True)}, ('{"茶\ufffd":[1,2.5,true]}', True)),
        (Record(value=date(2030, 1, 2)), ('{"value":"2030-01-02"}', True)),
        (Record(value="a\ud800"), ('{"value":"a\ufffd"}', True)),
        (Box([Decimal("1.10"), Colour.RED]), ('{"value":["1.10","red"]}', True)),
        (datetime(2030, 1, 2, tzinfo=UTC), ('"2030-01-02T00:00:00Z"', True)),
        ({UUID(int=0): 1, 2: 3}, ('{"00000000-0000-0000-0000-000000000000":1,"2":3}', True)),
        ({("north", 2030): 1}, ('{"[\\"north\\",2030]":1}', True)),
        (MappingProxyType({"a": range(2)}), ('{"a":[0,1]}', True)),
        ({"a": 1}.items(), ('[["a",1]]', True)),
        (namedtuple("Stock", "item count")("tea", 2), ('{"item":"tea","count":2}', True)),
        (ipaddress.ip_network("10.0.0.0/8"), ('"10.0.0.0/8"', True)),
    ],
)
def test_results_become_text_or_compact_json(value, expected):
    assert encode_result(value) == (*expected, ())


@pytest.mark.parametrize("holder", [Box, lambda value: Record(value=value), lambda value: {"value": value}])
def test_a_missing_number_is_null_and_an_infinite_one_is_text(holder):
    assert data(holder([math.nan, 1.5])) == {"value": [None, 1.5]}
    assert data(holder([math.inf, -math.inf])) == {"value": ["Infinity", "-Infinity"]}


def test_database_rows_keep_their_column_names():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        query = "select 'tea' as item, 2 as count"
        assert data(database.execute(query).fetchone()) == {"item": "tea", "count": 2}
        assert data(database.execute(query)) == [{"item": "tea", "count": 2}]


def test_numpy_values_are_plain_numbers_lists_and_times():
    scalars = [numpy.int64(3), numpy.float32("nan"), numpy.bool_(True), numpy.longdouble(0.5)]
    assert data(scalars) == [3, None, True, 0.5]
    assert data(Record(value=numpy.eye(2, dtype=int))) == {"value": [[1, 0], [0, 1]]}
    assert data(numpy.array(["2030-01-02"], dtype="datetime64[ns]"))[0].startswith("2030-01-02T00:00")
    assert data(numpy.array([(2, 0.5)], dtype=[("count", int), ("kg", float)])) == [{"count": 2, "kg": 0.5}]


def test_a_data_frame_is_its_rows_and_keeps_an_index_that_holds_data():
    frame = pandas.DataFrame(
        {
            "item": ["tea", "jam"],
            "count": pandas.array([2, None], dtype="Int64"),
            "due": pandas.to_datetime(["2030-01-02", None]),
        }
    )
    tea, jam = data(frame)
    assert tea == {"item": "tea", "count": 2, "due": "2030-01-02T00:00:00"}
    assert jam == {"item": "jam", "count": None, "due": None}
    assert data(frame["item"]) == ["tea", "jam"]
    assert data(frame.iloc[0]) == tea
    assert data(frame.groupby("item")["count"].sum()) == {"jam": 0, "tea": 2}
    assert data(frame.groupby("item")[["count"]].sum())[1] == {"item": "tea", "count": 2}


def test_a_generator_is_drained_and_an_endless_one_is_cut_off():
    assert data({"rows": (number for number in range(3))}) == {"rows": [0, 1, 2]}
    for endless in (itertools.count(), itertools.repeat(""), {"in": [itertools.repeat([])]}):
        with pytest.raises(ValueError, match="over max_output=1000"):
            encode_result(endless, limit=1000)


def test_a_collection_of_exactly_the_limit_is_kept():
    value = [[0, 0], {"": 0}, []]
    assert encode_result(value, limit=len(encode_result(value).text)) == encode_result(value)


def test_an_image_anywhere_is_set_apart_and_leaves_a_placeholder():
    class Chart(BaseModel):
        pictures: list[Image]
        extra: dict[str, Image]
        token: str = Field("secret", exclude=True)

    one, two = Image(gif(200)), Image(gif(201))
    assert encode_result(one) == ("[image 1]", False, (one,))
    result = encode_result([Box(two), Chart(pictures=[one], extra={"again": two})])
    assert result.images == (two, one)
    chart = {"pictures": ["[image 2]"], "extra": {"again": "[image 1]"}}
    assert json.loads(result.text) == [{"value": "[image 1]"}, chart]


def test_images_past_the_limit_are_marked_as_not_shown():
    result = encode_result([Image(gif(width)) for width in range(1, MOST_IMAGES + 2)])
    assert len(result.images) == MOST_IMAGES
    assert "not shown" in json.loads(result.text)[-1]


def cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize("wrap", [lambda value: value, Box, lambda value: {"in": [value]}])
@pytest.mark.parametrize(
    ("make", "named"), [(object, "object"), (bytes, "bytes"), (cycle, "itself"), (lambda: 10**5000, "digits")]
)
def test_a_result_that_is_not_json_is_refused_by_type(wrap, make, named):
    with pytest.raises(ValueError, match=named):
        encode_result(wrap(make()))


def test_a_model_with_no_json_form_is_refused_by_name():
    with pytest.raises(ValueError, match="Record"):
        encode_result(Record(value=object()))
