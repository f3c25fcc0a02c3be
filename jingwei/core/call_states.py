"""The states of a tool call. This is the theory of why a side effect does not run twice.

A call is made in numbered attempts. Each attempt has one key, for which the worker's *claim* and the
workflow's *fence* compete. A tool's body starts only once its own claim is on disk, and the next attempt
begins only once this one is known to be void. So whoever finds an attempt, however often and after
whatever crash, can tell its state from the journal alone:

    The journal holds                   A `write`     Any other tool
    ----------------------------------  ------------  --------------
    the call's outcome                  ended         ended
    nothing for this attempt            not begun     not begun
    a fence                             void          void
    a review that says "not executed"   void          -
    an exit before the body started     void          void
    any other exit                      unknown       void
    a claim whose holder is at work     running       running
    a claim whose holder is gone        unknown       void

    not begun   The body may be claimed. A fence makes sure that it never is.
    running     Wait for the holder, until the tool's timeout.
    void        Another attempt is safe.
    unknown     It may have taken effect. No write runs in the Session until the call's own outcome
                arrives, or a hook or a person states what happened.
    ended       The call is over, in one of the ways that `CallEnd` lists.
"""

from dataclasses import dataclass
from typing import Literal

from jingwei.core.records import Review, ToolCall, ToolExit, ToolFence

AttemptState = Literal["ended", "not_begun", "running", "void", "unknown"]


@dataclass(frozen=True)
class Attempt:
    """What the journal holds for one attempt at a call."""

    number: int
    call_has_outcome: bool
    claim: ToolCall | ToolFence | None = None
    exit: ToolExit | None = None
    review: Review | None = None

    def state(self, *, holder_is_at_work: bool) -> AttemptState:
        if self.call_has_outcome:
            return "ended"
        if self.claim is None:
            return "not_begun"
        if isinstance(self.claim, ToolFence) or (self.review and not self.review.executed):
            return "void"
        if self.exit and not self.exit.started:
            return "void"
        if self.exit is None and holder_is_at_work:
            return "running"
        return "unknown" if self.claim.effect == "write" else "void"
