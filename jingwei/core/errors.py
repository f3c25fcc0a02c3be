"""What a caller can catch. Each message says what happened and what to do next."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jingwei.core.report import Pending


class JingweiError(Exception):
    """The root of every error that Jingwei raises."""


class ConfigError(JingweiError, ValueError):
    """An agent, tool, model, limit or setting is wrong."""


class Refused(JingweiError):
    """A request was turned down, and nothing changed. `reason` is a stable word for why."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class SessionBusy(Refused):
    """The Session has a running Turn."""

    def __init__(self, session: str) -> None:
        super().__init__("busy", f"Session {session!r} has a running Turn. Wait for it, or cancel it.")


class SessionWaiting(Refused):
    """The Session waits for an answer to `pending`."""

    def __init__(self, pending: "Pending") -> None:
        super().__init__(
            "waiting", f"Session {pending.session_id!r} is waiting. {pending.advice} Or cancel it."
        )
        self.pending = pending


class Unavailable(JingweiError):
    """Temporal, the journal or a worker cannot be reached."""


class NoWorker(Unavailable):
    """No worker serves the agent."""


class JournalError(Unavailable):
    """The journal cannot be opened, read or written."""


class OutcomeUnknown(JingweiError):
    """Raised by a tool that cannot tell whether its effect happened. The call goes to recovery."""


class ToolError(JingweiError):
    """Raised by a tool to say that nothing took effect. The model sees the message, and goes on."""
