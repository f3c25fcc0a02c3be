"""How one server's Chat Completions differs from the usual, learned from what it refuses.

No list of names stays true for long, and a proxy or an Azure deployment hides the name anyway. So when
a server refuses a field that the gateway chose and can do without, the same call is sent again
without it, and so is every later call. A refused request generates nothing, and costs nothing.
"""

import re
from typing import Literal, TypeAlias

from jingwei.models.model import LOCAL_SERVERS, Model

Quirk: TypeAlias = Literal[
    "no_parallel_tool_calls",  # OpenAI's o-series
    "no_forced_tool_choice",  # DeepSeek and Qwen while they think; the choice is still enforced here
    "no_reasoning_with_tools",  # OpenAI's newest models
    "no_stream_options",  # Mistral, older Azure
    "no_logprobs",
    "max_completion_tokens",  # OpenAI's reasoning models, behind a proxy or on Azure
    "reasoning_on_every_message",  # DeepSeek and Kimi while they think
    "signature_on_every_call",  # Gemini, also on the calls that another model made
]
Dialect: TypeAlias = frozenset[Quirk]

_REFUSED = re.compile(
    r"unsupported|support|unrecognized|unknown|not (permitted|allowed)|forbidden|incompatible"
)
_REFUSED_FIELDS: dict[Quirk, str] = {
    "no_parallel_tool_calls": "parallel_tool_calls",
    "no_forced_tool_choice": "tool_choice",
    "no_reasoning_with_tools": "tools with reasoning_effort",
    "no_stream_options": "stream_options",
    "no_logprobs": "logprobs",
    "max_completion_tokens": "max_completion_tokens",
}
_MISSING = re.compile(r"missing|passed back|required")
_MISSING_FIELDS: dict[Quirk, str] = {
    "reasoning_on_every_message": "reasoning_content",
    "signature_on_every_call": "thought_signature",
}


def known_dialect(model: Model) -> Dialect:
    """What is known before the first call. DeepSeek does not always complain of lost reasoning."""
    is_deepseek = model.address is not None and model.address.host.endswith("deepseek.com")
    if is_deepseek and model.server not in LOCAL_SERVERS:
        return frozenset({"reasoning_on_every_message"})
    return frozenset()


def quirks_in(complaint: str) -> Dialect:
    """The quirks that a server's own words point to."""
    words = complaint.lower()
    fields = (_REFUSED_FIELDS if _REFUSED.search(words) else {}) | (
        _MISSING_FIELDS if _MISSING.search(words) else {}
    )
    return frozenset(quirk for quirk, field in fields.items() if field in words)
