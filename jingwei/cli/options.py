"""Options that several commands share, and the reading of what is typed for them."""

import getpass
import json
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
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


def read_arguments(given: str) -> dict[str, Any]:
    from jingwei.core import strict_json

    advice = """Write them all as one JSON object, such as {"cents": 4200}."""
    try:
        arguments = strict_json.loads(given)
    except ValueError as error:
        raise ConfigError(f"The arguments cannot be read: {error}. {advice}") from None
    if not isinstance(arguments, dict):
        raise ConfigError(f"The arguments are not an object. {advice}")
    return arguments


def parse_labels(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    labels = {}
    for pair in pairs:
        name, _, value = (part.strip() for part in pair.partition("="))
        if not name or not value or name in labels:
            raise click.BadParameter("write NAME=VALUE, once for each name.")
        labels[name] = value
    return labels


def parse_groups(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> list[str]:
    """`--by Agent,day` is `--by agent --by day`. Only a label's own name keeps its letter case."""
    parts = (group.strip().partition(":") for group in ",".join(given).split(",") if group.strip())
    return list(dict.fromkeys(kind.lower() + colon + name for kind, colon, name in parts))


def parse_time(context: click.Context, option: click.Parameter, given: str | None) -> float | None:
    """Seconds since the epoch. A time that names no zone is in UTC, like the periods of `usage`."""
    if given is None:
        return None
    with suppress(click.BadParameter):
        return time.time() - parse_age(context, option, given)
    try:
        moment = datetime.fromisoformat(given.strip().upper())
    except ValueError:
        raise click.BadParameter(
            "write a time such as 2030-01-31 or 2030-01-31T09:00+08:00, or an age such as 7d."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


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
_label = partial(click.option, "--label", "labels", metavar="K=V", multiple=True, callback=parse_labels)
labels = _label(help="A label for the Session, such as tenant=acme. May be repeated.")
only_labels = _label(help="Only Sessions with this label. May be repeated.")
only_agent = click.option("--agent", metavar="NAME", help="Only this agent's.")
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
