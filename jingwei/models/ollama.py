"""Two habits of Ollama that other servers do not have: it resets sampling, and miscounts thinking."""

from contextlib import suppress

from jingwei.core import tokens
from jingwei.core.data import JsonObject
from jingwei.core.generation import Request, Response
from jingwei.models.prices import is_amount
from jingwei.models.served import Served, dig

_DEFAULT_SAMPLING = {"temperature": 0.8, "top_p": 0.9}
"""What Ollama's own API uses for a model that sets none."""


async def own_sampling(served: Served, name: str) -> JsonObject:
    """The model's temperature and top_p. Left out of a request, each would be set to 1."""
    shown = await served.optional(f"{served.root}/api/show", {"model": name})
    if shown is None:
        return {}
    sampling = dict(_DEFAULT_SAMPLING)
    for line in str(dig(shown, "parameters")).splitlines():
        key, _, value = line.strip().partition(" ")
        with suppress(ValueError):
            if key in sampling and is_amount(float(value)):
                sampling[key] = float(value)
    return sampling


def with_thinking_as_output(request: Request, response: Response) -> Response:
    """Under a schema, Ollama lets a model think, then starts again with the thinking in the prompt.

    Many releases report only that second pass. Its thinking is moved to the output, by estimate.
    """
    read, written = response.usage.input_tokens, response.usage.output_tokens
    if request.constraint.kind != "json_schema" or not (response.reasoning and read and written):
        return response
    thought, answer = _likely_tokens(response.reasoning), _likely_tokens(response.text or "")
    if not response.text or written > answer + thought / 2:
        return response  # the thinking is in the output already
    moved = min(thought, read - 1)
    counts = {"input_tokens": read - moved, "output_tokens": written + moved, "reasoning_tokens": moved}
    return response.model_copy(update={"usage": response.usage.model_copy(update=counts)})


def _likely_tokens(text: str) -> int:
    """A weight errs high, most of all outside ASCII, and thinking models have large vocabularies."""
    narrow, wide = tokens.weigh(text)
    return round(narrow * 0.85 + wide * 0.3)
