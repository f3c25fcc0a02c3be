"""How sure a model was of a call, read from the probabilities of the tokens that it wrote.

Confidence is the product of three probabilities: that the model calls at all, that it picks this tool,
and that it writes these values. Punctuation and the names of arguments decide nothing, and do not count.

Servers report probabilities from before any grammar, and only for the likeliest few tokens. So a choice
among known words is weighed against the other words alone, and one that is not listed is taken to be as
likely as it could be. If the tokens do not spell the call, its confidence is unknown.
"""

import json
import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import accumulate

from jingwei.core.actions import CallTool
from jingwei.core.data import dumps
from jingwei.core.generation import Response, TokenChoice
from jingwei.core.protocol import Prompt

_CALL_ACTION = re.compile(r'"action"\s*:\s*"(?=call_tool)')
_OTHER_ACTIONS = ("final", "ask_user")
_END_OF_REASONING = re.compile(r"\s*(?:</think>\s*)?")
_JSON_ARGUMENTS = re.compile(r'"\s*,\s*"(?:arguments|parameters)"\s*:\s*(?=\{)')
_KEY_OR_VALUE = re.compile(r'"(?P<string>(?:[^"\\]|\\.)*+)"(?P<colon>\s*:)?|(?P<bare>[-+.\w]+)')
# Servers spell a token that is part of a character in several ways, so only ASCII is compared.
_NOT_COMPARED = re.compile(r"bytes:|\\x[0-9a-f]{2}|\\u[0-9a-f]{4}|\\[nrt]|[^a-z0-9]")


def with_confidence(
    prompt: Prompt, response: Response, calls: Sequence[CallTool], writes: Collection[str]
) -> tuple[CallTool, ...]:
    """The calls that were read from `response`, each with its confidence if that can be known."""
    tokens = _Tokens(response.logprobs)
    start = _after_prose(prompt, response, tokens.text)
    names = _find_names(tokens.text, start, calls)
    if names is None:
        return tuple(calls)
    if prompt.protocol == "native":  # all that comes before the name is the model's way to open a call
        calling = tokens.probability(tokens.within(start, names[0]))
    else:
        action = _CALL_ACTION.search(tokens.text, start)
        if action is None or _letters(response.text or "") not in _letters(tokens.text):
            return tuple(calls)
        calling = tokens.preference(action.end(), "call", _OTHER_ACTIONS)

    measured = []
    for call, name, end in zip(calls, names, [*names[1:], len(tokens.text)], strict=True):
        # Wavering between a write and one more lookup did not go with being wrong, so only writes are rivals.
        other_tools = [f'{other}"' for other in prompt.arguments if other in writes and other != call.name]
        naming = tokens.preference(name, f'{call.name}"', other_tools)
        values = _values_probability(tokens, call, name + len(call.name), end)
        confidence = None if values is None else round(calling * naming * values, 4)
        measured.append(call.model_copy(update={"confidence": confidence}))
    return tuple(measured)


class _Tokens:
    """A response's tokens, addressed by their place in the text that they spell."""

    def __init__(self, tokens: Sequence[TokenChoice]) -> None:
        self._tokens = tokens
        self._edges = list(accumulate((len(token.token) for token in tokens), initial=0))
        self.text = "".join(token.token for token in tokens)

    def within(self, start: int, end: int) -> range:
        """The indexes of the tokens that spell any of `text[start:end]`."""
        if start >= end:
            return range(0)
        return range(
            bisect_right(self._edges, start) - 1, min(bisect_left(self._edges, end), len(self._tokens))
        )

    def probability(self, indexes: Iterable[int]) -> float:
        return math.prod(_chance(self._tokens[index]) for index in indexes)

    def preference(self, start: int, word: str, others: Sequence[str]) -> float:
        """The probability of `word`, which stands at `start`, given that it or one of `others` had to."""
        preference = 1.0
        for index in self.within(start, start + len(word)):
            token, offset = self._tokens[index], self._edges[index] - start
            lead = self.text[self._edges[index] : start]  # a token may begin before the word does
            written = word[: max(offset, 0)]
            own = lead + word[len(written) :]
            rivals = [lead + other[len(written) :] for other in others if other.startswith(written)]
            if all(_leads_to(token.token, rival) for rival in rivals):
                continue  # this token rules no other word out
            listed = [
                _chance(other)
                for other in token.top
                if not _leads_to(other.token, own) and any(_leads_to(other.token, rival) for rival in rivals)
            ]
            against = sum(listed) if listed else _most_if_unlisted(token)
            preference *= _chance(token) / (_chance(token) + against) if _chance(token) else 0
        return preference


def _chance(token: TokenChoice) -> float:
    return math.exp(min(token.logprob, 0)) if math.isfinite(token.logprob) else 0


def _most_if_unlisted(token: TokenChoice) -> float:
    return min([1 - _chance(token), *map(_chance, token.top)])


def _leads_to(token: str, word: str) -> bool:
    return bool(token) and (word.startswith(token) or token.startswith(word))


def _after_prose(prompt: Prompt, response: Response, text: str) -> int:
    """Where the calls can begin. Reasoning, and words before a native call, may name a tool too."""
    start = 0
    if (last_thought := (response.reasoning or "").strip()[-40:]) and last_thought in text:
        ending = _END_OF_REASONING.match(text, text.index(last_thought) + len(last_thought))
        assert ending is not None  # it matches the empty string
        start = ending.end()
    remark = (response.text or "").strip() if prompt.protocol == "native" else ""
    if remark and text[start:].lstrip().startswith(remark):
        start = text.index(remark, start) + len(remark)
    return start


def _find_names(text: str, start: int, calls: Sequence[CallTool]) -> list[int] | None:
    """Where each call's name begins: as JSON has it, or else alone, as other chat templates do."""
    places = []
    for call in calls:
        name = re.escape(call.name)
        as_json = re.compile(rf'"name"\s*:\s*"({name})"').search(text, start)
        found = as_json or re.compile(rf"(?<![\w-])({name})(?![\w-])").search(text, start)
        if found is None:
            return None
        places.append(found.start(1))
        start = found.end(1)
    return places


def _values_probability(tokens: _Tokens, call: CallTool, start: int, end: int) -> float | None:
    """`start` is just after the call's name, and the call is over by `end`."""
    if opening := _JSON_ARGUMENTS.match(tokens.text, start):
        start = opening.end()
        with suppress(ValueError, RecursionError):
            end = json.JSONDecoder().raw_decode(tokens.text, start)[1]
    elif tokens.text.startswith('"', start):
        start += 1
    spelt = _letters(tokens.text[start:end])
    strings = [*call.arguments, *(value for value in call.arguments.values() if isinstance(value, str))]
    if not all(_letters(dumps(string)) in spelt for string in strings):
        return None
    values: set[int] = set()
    for found in _KEY_OR_VALUE.finditer(tokens.text, start, end):
        if not found["colon"]:
            values.update(tokens.within(*found.span("bare" if found["bare"] else "string")))
    return tokens.probability(values)


def _letters(text: str) -> str:
    return _NOT_COMPARED.sub("", text.lower())
