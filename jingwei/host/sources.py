"""`From`: how a host says that an argument has to come from another tool's results."""

from typing import TYPE_CHECKING, Any

from jingwei.core.data import JsonObject
from jingwei.core.errors import ConfigError
from jingwei.core.schema.validator import SOURCES

if TYPE_CHECKING:
    from jingwei.host.tools import Tool


class From:
    """In `Annotated[str, From("find_book", "code")]`, the value must be a `code` that `find_book` returned.

    Without `field`, it may be any value in the result. Several on one argument mean any of them.
    """

    def __init__(self, tool: "str | Tool", field: str | None = None) -> None:
        name = getattr(tool, "name", tool)
        if not isinstance(name, str) or not name:
            raise ConfigError(f"From() takes a tool or its name; got {tool!r}.")
        if field is not None and (not isinstance(field, str) or not field):
            raise ConfigError(f"From({name!r}): field must be a key of the tool's result; got {field!r}.")
        self.tool, self.field = name, field

    def __repr__(self) -> str:
        return f"From({self.tool!r}, {self.field!r})" if self.field else f"From({self.tool!r})"

    def mark(self, schema: JsonObject) -> JsonObject:
        """A copy of an argument's JSON Schema that has this source, for a `Tool` with a schema of its own."""
        return {**schema, SOURCES: [*schema.get(SOURCES, ()), {"tool": self.tool, "field": self.field}]}

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: Any) -> JsonObject:
        return self.mark(handler(core_schema))
