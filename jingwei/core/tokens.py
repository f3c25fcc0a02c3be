"""A token estimate that needs no tokenizer, and learns the served model's rates from reported usage."""

import math
import string
from collections import deque
from typing import NamedTuple

MESSAGE_TOKENS = 6
"""A template's markers around one message."""
TEMPLATE_TOKENS = 32
"""A template's default system prompt and the opening of the reply."""
TOOLS_TOKENS = 100
"""A template's own words on how to call tools."""


class Weight(NamedTuple):
    """Tokens before calibration. Tokenizers differ little on ASCII and threefold on the rest."""

    narrow: float
    wide: float = 0.0


def _shape(byte: int) -> int:
    kinds = {"a": string.ascii_lowercase, "A": string.ascii_uppercase, "0": string.digits, " ": " "}
    kinds["."] = string.punctuation
    other = "w" if byte > 127 else "n"
    return ord(next((kind for kind, members in kinds.items() if chr(byte) in members), other))


_SHAPES = bytes(map(_shape, range(256)))

# Tokens for each occurrence of a run of shapes: a is a small letter, A a capital, 0 a digit, . a mark,
# n a control character. benchmarks/token_counter.py measures the result.
_RATES = {
    b"a": 0.12,
    b" a": 0.55,
    b".a": 0.6,
    b"na": 0.6,
    b"0a": 1.0,
    b"aaaaaaaaaaaa": 2.0,
    b"A": 0.75,
    b"aA": 1.2,
    b"0A": 0.5,
    b"0": 1.0,
    b" 0": 1.0,
    b".": 0.55,
    b"0.": 0.45,
    b" .": 0.35,
    b"n": 1.0,
    b"    ": 0.15,
    b" w": 0.3,
}
_WIDE_RATE = 0.8


def weigh(text: str) -> Weight:
    """Errs high for a tokenizer with a small vocabulary, which is the costliest kind."""
    shapes = text.encode(errors="replace").translate(_SHAPES)
    narrow = sum(rate * shapes.count(run) for run, rate in _RATES.items())
    return Weight(narrow, _WIDE_RATE * shapes.count(b"w"))


class _Scale:
    """The highest of the latest ratios: it rises at once, and falls only when they all agree."""

    def __init__(self, floor: float) -> None:
        self.value = 1.0
        self._floor = floor
        self._seen = deque([1.0], maxlen=4)

    def learn(self, ratio: float) -> None:
        self._seen.append(ratio * 1.05)
        self.value = min(max(self._floor, *self._seen), 2.0)


class Estimator:
    """Turns weights into tokens. No report can move it past twice the weight or under its floors."""

    def __init__(self) -> None:
        self._narrow, self._wide = _Scale(floor=0.85), _Scale(floor=0.3)

    def tokens(self, weight: Weight) -> int:
        return math.ceil(weight.narrow * self._narrow.value + weight.wide * self._wide.value)

    def learn(self, weight: Weight, reported: int) -> None:
        """Take note that a prompt of this weight was `reported` tokens long."""
        total = weight.narrow + weight.wide
        if not total / 6 <= reported <= total * 6:
            return  # no tokenizer is that far off
        if total < 200 and reported < total:
            return  # a short prompt is mostly template, and says little about text
        if weight.wide < total / 3:
            self._narrow.learn((reported - weight.wide * self._wide.value) / weight.narrow)
        else:
            self._wide.learn((reported - weight.narrow * min(self._narrow.value, 0.85)) / weight.wide)
