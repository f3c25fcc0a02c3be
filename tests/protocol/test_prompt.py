import json

import pytest
from pydantic import BaseModel, Field

from jingwei.core.generation import ToolDefinition
from jingwei.core.protocol import RESERVED, build_prompt
from jingwei.core.schema import compile_schema


class Folder(BaseModel):
    title: str = Field(description="What it is called.")
    children: list["Folder"] = []


class Filing(BaseModel):
    folder: Folder
    copies: int = Field(default=1, ge=1, description="How many.")
    note: str | None = None


FILE = ToolDefinition(name="file", description="File it.", parameters=Filing.model_json_schema())
PING = ToolDefinition(name="ping", parameters={"type": "object", "additionalProperties": False})


def test_a_tool_is_described_with_its_types_limits_and_notes():
    listing = build_prompt("json", "", [FILE], None).system.partition("<tools>")[2].removesuffix("</tools>")
    assert json.loads(listing) == [
        {"name": "file", "description": "File it.", "parameters": Filing.model_json_schema()}
    ]


def test_the_json_constraint_ties_arguments_to_the_name_and_keeps_references_working():
    union = compile_schema(
        build_prompt("json", "", [FILE, PING], Folder.model_json_schema()).constraint.definition
    )
    tree = {"title": "a", "children": [{"title": "b"}]}
    assert union.problem({"action": "call_tool", "name": "file", "arguments": {"folder": tree}}) is None
    assert union.problem({"action": "final", "output": tree}) is None
    assert union.problem({"action": "call_tool", "name": "ping", "arguments": {"folder": tree}})
    assert union.problem({"action": "final", "output": {"title": "a", "children": [{}]}})
    assert union.problem({"action": "final", "text": "done"})


def test_the_name_is_generated_before_the_arguments():
    call = build_prompt("json", "", [FILE], None).constraint.definition["anyOf"][0]
    assert list(call["properties"]) == call["required"] == ["action", "name", "arguments"]


@pytest.mark.parametrize(
    ("output", "choice", "controls"),
    [(None, "auto", {"ask_user"}), ({"type": "integer"}, "required", RESERVED)],
)
def test_native_tools_gain_only_the_control_tools_that_apply(output, choice, controls):
    constraint = build_prompt("native", "", [FILE], output).constraint
    assert constraint.choice == choice
    assert {tool.name for tool in constraint.tools} == {"file", *controls}
    assert all(tool.parameters["type"] == "object" for tool in constraint.tools)


def test_a_change_of_tools_leaves_the_start_of_the_prompt_alone():
    fewer, more = (build_prompt("json", "Be kind.", tools, None).system for tools in ([FILE], [FILE, PING]))
    assert fewer.startswith("Be kind.") and more.startswith(fewer.removesuffix("]</tools>"))


def test_an_agent_without_tools_is_not_told_to_call_one():
    system = build_prompt("json", "", [], None).system
    assert "call_tool" not in system and "final" in system and "ask_user" in system
