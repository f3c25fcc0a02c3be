"""What a lap gives its entrant, under the name `work`. It needs only the standard library."""

import os
import secrets

INSTRUCTIONS = "Do as the message says, one tool call at a time."
MODEL_URL, TEMPORAL, SCRATCH = (os.environ[f"LAP_{name}"] for name in ("MODEL_URL", "TEMPORAL", "SCRATCH"))
STORE = os.environ.get("LAP_STORE")

recorded: list[int] = []


async def record(n: int, size: int) -> str:
    """File entry n, and give a receipt of about this many bytes."""
    recorded.append(n)
    return f"receipt {n} {secrets.token_hex(size // 2)}"
