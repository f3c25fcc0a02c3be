"""Anthropic's, Gemini's and OpenAI's Responses API, as far as the tests need them.

Each streams one response: signed reasoning, a sentence, and a call with the given arguments.
"""

import json
from dataclasses import dataclass
from functools import partial

from jingwei.models.model import Model
from tests.models.server import events

SIGNATURE = "c2lnbmVk"
THOUGHT = "The <s> weather matters."


def stream(items):
    named = (f"event: {item['type']}\n" if "type" in item else "" for item in items)
    return events(
        [f"{name}data: {json.dumps(item)}\n\n".encode() for name, item in zip(named, items, strict=True)]
    )


def anthropic(arguments, cut=False):
    def block(index, start, *deltas):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}

    usage = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 1}
    message = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [],
        "usage": usage,
    }
    return [
        {"type": "message_start", "message": message},
        *block(
            0,
            {"type": "thinking", "thinking": "", "signature": ""},
            {"type": "thinking_delta", "thinking": THOUGHT},
            {"type": "signature_delta", "signature": SIGNATURE},
        ),
        *block(1, {"type": "text", "text": ""}, {"type": "text_delta", "text": "I will look."}),
        *block(
            2,
            {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {}},
            {"type": "input_json_delta", "partial_json": arguments},
        ),
        {
            "type": "message_delta",
            "delta": {"stop_reason": "max_tokens" if cut else "tool_use"},
            "usage": {"output_tokens": 30},
        },
        {"type": "message_stop"},
    ]


def gemini(arguments, cut=False):
    def chunk(part, **rest):
        return {"candidates": [{"content": {"role": "model", "parts": [part]}, **rest}], "modelVersion": "m"}

    made = {"functionCall": {"name": "weather", "args": json.loads(arguments)}, "thoughtSignature": SIGNATURE}
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 40, "candidatesTokenCount": 10}
    usage |= {"thoughtsTokenCount": 20, "totalTokenCount": 130}
    return [
        chunk({"text": THOUGHT, "thought": True}),
        chunk({"text": "I will look."}),
        chunk(made),
        chunk({"text": ""}, finishReason="MAX_TOKENS" if cut else "STOP") | {"usageMetadata": usage},
    ]


def responses(arguments, cut=False):
    def item(index, start, end, kind, **delta):
        place = {"output_index": index}
        yield {"type": "response.output_item.added", "item": start, **place}
        yield {"type": f"response.{kind}.delta", "item_id": start["id"], **place, **delta}
        yield {"type": "response.output_item.done", "item": start | end, **place}

    whole = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "output": []}
    usage = {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 40}, "output_tokens": 30}
    usage |= {"output_tokens_details": {"reasoning_tokens": 20}, "total_tokens": 130}
    status = "incomplete" if cut else "completed"
    ending = {
        "status": status,
        "usage": usage,
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
    }
    items = [
        {"type": "response.created", "response": whole | {"status": "in_progress"}},
        *item(
            0,
            {"type": "reasoning", "id": "rs_1", "summary": []},
            {"summary": [{"type": "summary_text", "text": THOUGHT}], "encrypted_content": SIGNATURE},
            "reasoning_summary_text",
            summary_index=0,
            delta=THOUGHT,
        ),
        *item(
            1,
            {"type": "message", "id": "msg_1", "role": "assistant", "content": []},
            {"content": [{"type": "output_text", "text": "I will look.", "annotations": []}]},
            "output_text",
            content_index=0,
            delta="I will look.",
        ),
        *item(
            2,
            {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "weather", "arguments": ""},
            {"arguments": arguments},
            "function_call_arguments",
            delta=arguments,
        ),
        {"type": f"response.{status}", "response": whole | ending},
    ]
    return [one | {"sequence_number": number} for number, one in enumerate(items)]


@dataclass
class Api:
    declare: object
    path: str
    items: object
    key_variable: str


APIS = {
    "anthropic": Api(
        partial(Model.anthropic, "claude-sonnet-4-6"),
        "/v1/messages",
        anthropic,
        "ANTHROPIC_API_KEY",
    ),
    "gemini": Api(
        partial(Model.gemini, "gemini-3-flash-preview"),
        "/v1beta/models/gemini-3-flash-preview:streamGenerateContent",
        gemini,
        "GEMINI_API_KEY",
    ),
    "responses": Api(
        partial(Model.openai, "gpt-6-astra", api="responses"),
        "/v1/responses",
        responses,
        "OPENAI_API_KEY",
    ),
}
