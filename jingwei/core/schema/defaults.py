"""Filling in a schema's defaults, so that a person or a hook sees all that a tool will get."""

from jingwei.core.data import Json, JsonObject
from jingwei.core.schema.guide import Guide, unions


class _EndlessDefault(Exception):
    """A default leaves out a field whose default is that same one."""


def fill_defaults(guide: Guide, schemas: list[Json], value: Json, inside: tuple[int, ...] = ()) -> Json:
    """A copy of `value` with its defaults. `inside` identifies the defaults that `value` is a part of."""
    if not isinstance(value, dict | list):
        return value
    nodes = _applying(guide, schemas, value)
    if isinstance(value, list):
        return [fill_defaults(guide, guide.of_item(nodes, i), item, inside) for i, item in enumerate(value)]
    filled = {
        name: fill_defaults(guide, guide.of_field(nodes, name), item, inside) for name, item in value.items()
    }
    for name in [name for node in nodes for name in node.get("properties", ()) if name not in value]:
        field = guide.of_field(nodes, name)
        source = next((node for node in guide.unconditional(field) if "default" in node), None)
        if source is None:
            continue
        if id(source) in inside:
            raise _EndlessDefault
        try:
            filled[name] = fill_defaults(guide, field, source["default"], (*inside, id(source)))
        except _EndlessDefault:
            if inside:  # leave out the whole of it, from the outermost default on
                raise
    return filled


def _applying(guide: Guide, schemas: list[Json], value: Json) -> list[JsonObject]:
    """A union's branch applies only if it is the one branch that `value` fits."""
    nodes = guide.unconditional(schemas)
    chosen: list[Json] = []
    for node in nodes:
        for branches in unions(node):
            fitting = [branch for branch in branches if guide.fits([branch], value)]
            if len(fitting) == 1:
                chosen += fitting
    return nodes + _applying(guide, chosen, value) if chosen else nodes
