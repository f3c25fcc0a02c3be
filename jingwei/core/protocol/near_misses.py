"""Recognising an attempt to call a tool that is not a call. It is corrected, and never run."""

import re
from collections.abc import Collection

# A namespace, as in `functions.refund`. A plain word is not one: `bulk_refund` may well be another tool.
_NAMESPACE = re.compile(
    r"^(?:.*(?:[.:/=]|__)|(?:functions?|tools?|call|mcp|default_api)[-_ ])", re.IGNORECASE
)
_NOT_ALPHANUMERIC = re.compile(r"[\W_]")
_LONGEST_NAME = 256

# What chat templates put before a call, when the server's parser has failed to take it out.
_MARKER = re.compile(
    r"<\|?/?(?:tool|function)[_▁]?(?:calls?|use|code|request)(?:[_▁](?:begin|start))?\|?>"
    r"|<｜tool▁calls?▁begin｜>|<｜tool▁sep｜>|<\|python_tag\|>|\[TOOL_(?:CALLS|REQUEST)\]|```tool_(?:code|call)"
    r"|<function(?:=| name=\")|<invoke name=\"|\bto=functions\.|\bfunctools(?=\[)",
    re.IGNORECASE,
)
_NAME_AFTER_MARKER = re.compile(r"\s{0,16}(?:call:|print\()?([\w.:-]{1,128})")
_JSON_AFTER_MARKER = re.compile(r"\s{0,16}(?:```\w{0,8}\s{0,16})?\[?\s{0,16}\{\s{0,16}[\"']")
_JSON_NAME = re.compile(
    r"""["'](?:name|tool|tool_name|function|action)["']\s{0,16}:\s{0,16}["']([^"']{1,128})["']"""
)
_JSON_ARGUMENTS = re.compile(r"""["'](?:arguments|parameters|args|input|action_input)["']\s{0,16}:""")
_BARE_JSON_CALL = re.compile(r'(?:```\w*+\s*+)?\[?\s*+\{\s*"name"\s*:\s*"[\w.-]+"\s*,\s*"arguments"\s*:\s*\{')
_PYTHON_CALL = re.compile(r"(?:```\w*+\s*+|`)?\[?([\w.-]++)\(.*\)\]?\s*`*", re.DOTALL)
_REACT_CALL = re.compile(r"^Action: *([\w.-]+)\s*\nAction Input:", re.MULTILINE)


def spelt_alike(name: str, offered: Collection[str]) -> list[str]:
    """The offered names that `name` matches, but for letter case, separators or a namespace before it."""
    name = name[:_LONGEST_NAME].partition("<|")[0]  # a template's own token may have stuck to its end
    for spelling in (name, _NAMESPACE.sub("", name)):
        if alike := [other for other in offered if _folded(other) == _folded(spelling)]:
            return alike
    return []


def _folded(name: str) -> str:
    return _NOT_ALPHANUMERIC.sub("", name).casefold()


def is_call_as_text(text: str, offered: Collection[str], *, any_name: bool) -> bool:
    """Whether a reply is a call written out. One that only speaks of a tool, or quotes a call, is not.

    With `any_name`, the unmistakable forms of a call count even if they name no offered tool.
    """
    text = text.strip()
    names: list[str] = _REACT_CALL.findall(text)
    for marker in _MARKER.finditer(text):
        if any_name and _JSON_AFTER_MARKER.match(text, marker.end()):
            return True
        if named := _NAME_AFTER_MARKER.match(text, marker.end()):
            names.append(named[1])
    if any_name and _BARE_JSON_CALL.match(text):
        return True
    if python := _PYTHON_CALL.fullmatch(text):
        names.append(python[1])
    json_at_an_end = text.startswith(("{", "[", "```")) or text.endswith(("}", "]", "```", ">"))
    if json_at_an_end and _JSON_ARGUMENTS.search(text):
        names += _JSON_NAME.findall(text)
    return any(spelt_alike(name, offered) for name in set(names))
