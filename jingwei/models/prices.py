"""What a model's tokens cost."""

import math
from dataclasses import dataclass

from jingwei.core.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class Prices:
    """The price of a million tokens, in any one currency. Reasoning is priced as output."""

    input: float
    output: float
    cached_input: float | None = None
    """For input that the provider read from its cache. Without it, such input costs the same as any."""

    def __post_init__(self) -> None:
        for name, price in vars(self).items():
            if not (is_amount(price) or (name == "cached_input" and price is None)):
                raise ConfigError(f"Prices: {name} must be an int or a float, finite and at least 0.")

    def cost(self, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float:
        """`cached_tokens` are part of `input_tokens`."""
        cached = min(cached_tokens, input_tokens)
        cached_price = self.input if self.cached_input is None else self.cached_input
        millionths = (
            (input_tokens - cached) * self.input + cached * cached_price + output_tokens * self.output
        )
        return millionths / 1_000_000


def is_amount(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf
