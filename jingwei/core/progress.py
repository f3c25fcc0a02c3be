"""Noticing an agent that goes round in circles."""

from dataclasses import dataclass, field

LONGEST_CYCLE = 4


@dataclass
class ProgressCheck:
    """The last few observations, and for each cycle length how long the pattern has held."""

    digests: list[str] = field(default_factory=list)
    limits: list[int] = field(default_factory=list)
    matches: list[int] = field(default_factory=lambda: [0] * LONGEST_CYCLE)

    def observe(self, digest: str, limit: int) -> int:
        """Once a cycle has come round too often, return how often, the first time included. Else 0."""
        self.matches = [
            matched + 1 if self.digests[-length:][:1] == [digest] and len(self.digests) >= length else 0
            for length, matched in enumerate(self.matches, 1)
        ]
        self.digests = [*self.digests, digest][-LONGEST_CYCLE:]
        self.limits = [*self.limits, limit][-LONGEST_CYCLE:]
        for length, matched in enumerate(self.matches, 1):
            rounds = matched // length + 1
            if rounds >= max(self.limits[-length:]):
                return rounds
        return 0
