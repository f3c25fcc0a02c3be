"""`when_unsure`: the approval rule that asks a person only about doubtful calls."""

from dataclasses import dataclass

from jingwei.core.errors import ConfigError
from jingwei.host.signatures import ToolContext

DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class WhenUnsure:
    threshold: float

    def holds(self, confidence: float | None) -> bool:
        return confidence is None or confidence < self.threshold

    async def __call__(self, _: object, context: ToolContext) -> bool:
        return self.holds(context.confidence)


def when_unsure(threshold: float = DEFAULT_THRESHOLD) -> WhenUnsure:
    """For a tool's `approval`: ask a person if the call's confidence is below `threshold`, or unknown."""
    if isinstance(threshold, bool) or not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
        raise ConfigError(f"when_unsure() takes a threshold from 0 to 1; got {threshold!r}.")
    return WhenUnsure(threshold)
