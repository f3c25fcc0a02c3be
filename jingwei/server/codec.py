"""Temporal's codec endpoint, with which its Web UI and command line read encrypted runs.

A payload does not say whose it is, so this is only for those who may see every Session.
"""

from collections.abc import Awaitable, Callable, Sequence

from google.protobuf import json_format
from pydantic import BaseModel
from temporalio.api.common.v1 import Payload, Payloads

from jingwei.core.data import JsonObject
from jingwei.server.caller import Caller
from jingwei.server.endpoints import endpoint
from jingwei.server.problems import Problem


class PayloadList(BaseModel):
    payloads: list[JsonObject] = []
    """Temporal's payloads, in the JSON form of protocol buffers."""


@endpoint("POST", "/codec/decode", access="operator")
async def decode(caller: Caller, body: PayloadList) -> PayloadList:
    """Decrypt payloads from Temporal's history."""
    codec = caller.temporal and caller.temporal.data_converter.payload_codec
    return await _convert(body, codec.decode) if codec else body


@endpoint("POST", "/codec/encode", access="operator")
async def encode(caller: Caller, body: PayloadList) -> PayloadList:
    """Encrypt payloads for a signal or an update."""
    codec = caller.temporal and caller.temporal.data_converter.payload_codec
    return await _convert(body, codec.encode) if codec else body


async def _convert(
    given: PayloadList, convert: Callable[[Sequence[Payload]], Awaitable[list[Payload]]]
) -> PayloadList:
    try:
        parsed = json_format.ParseDict(given.model_dump(), Payloads(), ignore_unknown_fields=True)
    except json_format.ParseError:
        raise Problem("invalid", "A payload must hold `metadata` and `data`, in Base64.") from None
    converted = await convert(parsed.payloads)
    return PayloadList(payloads=[json_format.MessageToDict(payload) for payload in converted])


ENDPOINTS = [decode, encode]
