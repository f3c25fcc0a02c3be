"""What an MCP server answered, as a tool's result. Importing this needs the `mcp` extra."""

import base64
import json
from typing import Any

from mcp import MCPError, types

from jingwei.core.data import Json
from jingwei.core.errors import Refused
from jingwei.core.images import Image


def from_error(error: MCPError) -> dict[str, Any]:
    """As data, and never as a `ToolError`: a server may report an error after its tool has had its effect."""
    details = {} if error.data in (None, "") else {"data": error.data}
    return {"error": error.message, "code": error.code, **details}


def from_result(result: types.CallToolResult) -> Any:
    """Text alone where that is all there is. Otherwise, each kind of content under its own key."""
    parts = [_part(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    text, data = "\n".join(texts), result.structured_content
    content: dict[str, Any] = {}
    if result.is_error:
        content["error"] = text or data or "The tool failed, and gave no reason."
    elif text:
        content["text"] = text
    if data is not None and data is not content.get("error") and not (text and _repeats(data, texts)):
        content["data"] = data
    if images := [part for part in parts if isinstance(part, Image)]:
        content["images"] = images
    if content.keys() <= {"text"}:
        return text
    return data if content.keys() == {"data"} else content


def _repeats(data: Json, texts: list[str]) -> bool:
    """Whether structured content only says the text again. SDKs put what is not an object under `result`."""
    meanings = [_parsed(text) for text in texts]
    spellings: list[Json] = [texts, meanings]
    if len(texts) == 1:
        spellings += [texts[0], meanings[0]]
    return any(data in (spelling, {"result": spelling}) for spelling in spellings)


def _parsed(text: str) -> Json:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _part(block: types.ContentBlock) -> str | Image:
    match block.resource if isinstance(block, types.EmbeddedResource) else block:
        case types.TextContent(text=text) | types.TextResourceContents(text=text):
            return text
        case types.ImageContent(data=encoded):
            return _image(encoded)
        case types.BlobResourceContents(blob=encoded, mime_type=str(kind)) if kind.startswith("image/"):
            return _image(encoded)
        case types.ResourceLink(uri=uri):
            return f"[resource: {uri}]"
    return f"[{block.type} content, not shown]"


def _image(encoded: str) -> str | Image:
    """The call has run, so a picture that cannot be used must not cost the rest of the result."""
    try:
        return Image(base64.b64decode(encoded))
    except Refused as refusal:
        return f"[image content, not shown: {refusal}]"
    except ValueError:
        return "[image content, not shown: It is not Base64.]"
