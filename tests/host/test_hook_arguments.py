import copy
import json
import pickle
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel

from jingwei.host.hook_arguments import hook_arguments
from jingwei.host.signatures import Signature, ToolContext, TypedSignature


class Line(BaseModel):
    price: Decimal
    count: int = 1


def pay(
    amount: Decimal, due: date, context: ToolContext, code: str = "007", lines: tuple[Line, ...] = ()
): ...


PAY = TypedSignature("pay", pay)


def seen(**given):
    return hook_arguments(PAY, PAY.schema, {"amount": 1, "due": "2030-01-02"} | given)


def test_a_hook_gets_json_with_defaults_and_the_tools_own_types_on_request():
    arguments = seen(amount="1.50", lines=[{"price": 2}])
    plain = {"amount": "1.50", "due": "2030-01-02", "lines": [{"price": 2, "count": 1}], "code": "007"}
    assert arguments == json.loads(json.dumps(arguments)) == plain
    assert copy.deepcopy(arguments) == pickle.loads(pickle.dumps(arguments)) == plain
    assert arguments.typed == {
        "amount": Decimal("1.50"),
        "due": date(2030, 1, 2),
        "code": "007",
        "lines": (Line(price=2),),
    }


@pytest.mark.parametrize("spell", [str, float])
def test_a_decimal_compares_with_numbers_however_the_model_spelled_it(spell):
    arguments = seen(amount=spell("1000.10"), lines=[{"price": spell("9")}])
    amount = arguments["amount"]
    assert 1000 < amount <= 1000.1 and amount == 1000.1 and amount != 1000
    assert not amount > Decimal(1001)
    assert arguments["lines"][0]["price"] < amount
    assert Decimal(str(amount)) == Decimal("1000.10")


def test_a_string_that_only_looks_like_a_number_is_an_ordinary_string():
    assert type(seen()["code"]) is str


def test_a_hook_cannot_change_the_call_or_the_schemas_defaults():
    schema = {"properties": {"tags": {"default": ["new"]}, "ids": {}}}
    signature, given = Signature(dict, schema), {"ids": [1]}
    arguments = hook_arguments(signature, schema, given)
    for view in (arguments, arguments.typed, signature.typed(given)):
        assert view == {"ids": [1], "tags": ["new"]}
        view["tags"].clear()
        view["ids"].clear()
    assert given == {"ids": [1]}
