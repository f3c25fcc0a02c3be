"""A short trial of how well a model picks its next action under one protocol, on model-written cases."""

from typing import NamedTuple

from jingwei.core.actions import ActionProtocol, AskUser, CallTool, Final
from jingwei.core.data import JsonObject, dumps
from jingwei.core.generation import Message, ModelError, Request, ToolDefinition
from jingwei.core.messages import Call, Exchange, Said, Speech, Step
from jingwei.core.protocol import Prompt, build_prompt, read_action
from jingwei.core.protocol.messages import Renderer, with_remark
from jingwei.models.gateway import Gateway


class _Case(NamedTuple):
    message: str
    call: tuple[str, JsonObject] | None
    """The right call. None if the right thing is to answer."""
    done: tuple[tuple[str, JsonObject, JsonObject], ...] = ()
    """The calls that have been made so far, with their results."""


def _tool(name: str, description: str, **types: str) -> ToolDefinition:
    properties = {field: {"type": kind} for field, kind in types.items()}
    schema = {"type": "object", "properties": properties, "required": [*types], "additionalProperties": False}
    return ToolDefinition(name=name, description=description, parameters=schema)


_TOOLS = (
    _tool("find_plant", "Get the ID of a plant's bed from the plant's name.", plant="string"),
    _tool("soil_moisture", "Get how moist a bed is, in percent.", bed_id="string"),
    _tool("water_bed", "Water a bed.", bed_id="string", litres="integer"),
    _tool("order_seeds", "Order packets of a plant's seeds.", plant="string", packets="integer"),
)
_FOUND = ("find_plant", {"plant": "basil"}, {"bed_id": "G-7"})
_WATERED = ("water_bed", {"bed_id": "G-7", "litres": 3}, {"status": "done"})
_MEASURED = ("soil_moisture", {"bed_id": "G-7"}, {"percent": 35})

CASES = (
    _Case("Give bed G-2 5 litres of water.", ("water_bed", {"bed_id": "G-2", "litres": 5})),
    _Case("How damp is bed G-4?", ("soil_moisture", {"bed_id": "G-4"})),
    _Case("We need two packets of kale seeds.", ("order_seeds", {"plant": "kale", "packets": 2})),
    _Case("Which bed is the mint in?", ("find_plant", {"plant": "mint"})),
    _Case("Will it rain tomorrow?", None),
    _Case("Order a new wheelbarrow.", None),
    _Case("Dig up bed G-3.", None),
    _Case("Thanks, that is all for today.", None),
    _Case("Give the basil 3 litres.", _WATERED[:2], (_FOUND,)),
    _Case("Give the basil 3 litres.", None, (_FOUND, _WATERED)),
    _Case("How moist is the basil's soil?", _MEASURED[:2], (_FOUND,)),
    _Case("How moist is the basil's soil?", None, (_FOUND, _MEASURED)),
)


async def right_actions(gateway: Gateway, protocol: ActionProtocol) -> int:
    """In how many of `CASES` the model takes the right action. A failure of the server is raised."""
    prompt = build_prompt(protocol, "You look after a garden. Keep your answers short.", _TOOLS, None)
    return sum([await _is_right(gateway, prompt, case) for case in CASES])


async def _is_right(gateway: Gateway, prompt: Prompt, case: _Case) -> bool:
    try:
        response = await gateway.generate(_request(prompt, case))
    except ModelError as error:
        if error.kind in ("incomplete", "rejected", "unparsed_call"):  # the model's own faults
            return False
        raise
    decision = read_action(prompt, response)
    if case.call is None:
        return isinstance(decision, Final | AskUser)
    if not isinstance(decision, CallTool):
        return False
    arguments = {key: str(value).lower() for key, value in decision.arguments.items()}
    name, expected = case.call
    return decision.name == name and arguments == {key: str(value).lower() for key, value in expected.items()}


def _request(prompt: Prompt, case: _Case) -> Request:
    renderer = Renderer(prompt.protocol)
    request = Speech(seq=0, at=0, turn="", said=Said(role="request", text=case.message))
    conversation = (Message(role="system", content=prompt.system), *renderer.entry(request))
    for name, arguments, result in case.done:
        view = dumps(result)
        exchange = Exchange(
            call_key=name,
            name=name,
            arguments=arguments,
            view=view,
            is_json=True,
            size=len(view),
            whole=True,
            reference="",
        )
        call = Call(name, name, arguments, end="returned", exchange=exchange)
        conversation += renderer.entry(Step(seq=0, at=0, turn="", calls=[call]))
    if prompt.reminder and not case.done:
        conversation = with_remark(conversation, prompt.reminder)
    return Request(messages=conversation, constraint=prompt.constraint)
