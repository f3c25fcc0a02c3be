"""Options that several commands share, and the reading of what is typed for them."""

import getpass
import json
import re
from typing import Any

import click

from jingwei.core.errors import ConfigError

NOT_UTF8 = "Standard input is not UTF-8. Save the text as UTF-8."
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # as in a container whose user has no name
        return "unknown"


def read_text(given: str) -> str:
    """`-` stands for standard input."""
    if given != "-":
        return given
    from jingwei.core.actions import TEXT_LIMIT

    try:
        text: str = click.open_file("-", encoding="utf-8-sig").read(TEXT_LIMIT + 2)
    except UnicodeError:
        raise ConfigError(NOT_UTF8) from None
    # What was cut off stays too long, and is refused.
    return text if len(text) == TEXT_LIMIT + 2 else text.rstrip("\n")


def read_result(given: str) -> Any:
    """A JSON object, array or string is taken as JSON. Anything else is text, exactly as typed."""
    if not given.lstrip().startswith(("{", "[", '"')):
        return given
    try:
        return json.loads(given)
    except (ValueError, RecursionError):
        return given


def parse_values(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    values = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        name = key.removesuffix(":")
        if not equals or not name or name in values:
            raise click.BadParameter("write KEY=TEXT or KEY:=JSON, once for each key.")
        try:
            values[name] = value if key == name else json.loads(value)
        except (ValueError, RecursionError):
            raise click.BadParameter(f"what follows {name!r}:= is not JSON.") from None
    return values


def parse_age(_context: click.Context, _option: click.Parameter, age: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", age.strip().lower())
    # An upper-case M could mean months, and reading it as minutes would delete too much.
    if not found or "M" in age:
        raise click.BadParameter("write a number and a unit (s, m, h, d or w), such as 30d.")
    return float(found[1]) * _UNITS[found[2]]


session = click.argument("session")
app = click.option("--app", metavar="APP", help="Serve this file or module here, on an embedded Temporal.")
by = click.option("--by", metavar="NAME", default=login_name, help="Who decides. Default: your login name.")
to = click.option(
    "--to", metavar="TURN", help="The waiting Turn that this answers. Default: the current one."
)
request_id = click.option(
    "--request-id", metavar="ID", help="A retry with the same ID gets the first outcome."
)
values = click.option(
    "--value",
    "values",
    metavar="K=V",
    multiple=True,
    callback=parse_values,
    help="A value for tools, which the model never sees. K:=V takes JSON.",
)
