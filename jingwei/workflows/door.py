"""Where answers arrive, by update or by signal. Both go through the same admission."""

import asyncio
from dataclasses import dataclass, field

from temporalio import workflow
from temporalio.common import RawValue

from jingwei.core import names
from jingwei.core.answers import ENDS_WAIT, Answer, admit, stale
from jingwei.core.errors import Refused
from jingwei.core.report import Pending
from jingwei.core.work import Note
from jingwei.workflows.wire import unpack

_MOST_REFUSALS = 20


@dataclass
class Admitted:
    answer: Answer
    by_signal: bool = False
    verdict: asyncio.Future[Refused | None] = field(default_factory=asyncio.Future)


class Door:
    def __init__(self, pending: Pending | None) -> None:
        self.pending = pending
        self.admitted: Admitted | None = None
        self.early: list[Answer] = []
        """Signals that came while a Turn ran. One may answer the wait that it is about to end in."""
        self.refusals: list[Note] = []
        self._refused = 0

    def check(self, raw: object) -> Answer:
        """Raise `Refused` unless the answer can be taken now. This changes nothing."""
        return self._check(unpack(Answer, raw))

    def _check(self, answer: Answer) -> Answer:
        if answer.kind in ENDS_WAIT:
            raise Refused("wrong_kind", f"`{answer.kind}` is not an answer. Cancel the workflow instead.")
        answer.check()
        pending = self.pending
        if self.admitted:
            raise Refused(
                "stale", "Another answer got there first. Use `show` to see where the Session stands."
            )
        # After an operator resets an old run, the journal is ahead of it, and the journal decides.
        ahead = pending and names.task_of(answer.to) == pending.task_id
        if not (pending and ahead and names.ordinal(answer.to) > names.ordinal(pending.turn_id)):
            admit(pending, answer)
        return answer

    def signal(self, name: str, arguments: list[RawValue]) -> None:
        raw = arguments[0] if len(arguments) == 1 else None
        try:
            if name != names.ANSWER:
                raise Refused("invalid", f"The only signal is `{names.ANSWER}`.")
            self._receive(unpack(Answer, raw))
        except Refused as refusal:
            self.refuse(refusal)

    def _receive(self, answer: Answer) -> None:
        if (self.pending is None or self.admitted) and len(self.early) < _MOST_REFUSALS:
            self.early.append(answer)
        else:
            self.admitted = Admitted(self._check(answer), by_signal=True)

    def reopen(self) -> None:
        """The journal refused the admitted answer, so the signals behind it get their chance."""
        early, self.early, self.admitted = self.early, [], None
        for answer in early:
            try:
                self._receive(answer)
            except Refused as refusal:
                self.refuse(refusal)

    def take_early(self, pending: Pending | None) -> Answer | None:
        """The first early signal that answers `pending`. The others are refused."""
        early, self.early, taken = self.early, [], None
        for answer in early:
            try:
                admit(pending, answer)
                # Its sender may not have seen the call, and consent to an unseen call is none.
                if taken or answer.kind in ("approve", "executed", "not_executed"):
                    raise stale(answer)
                taken = answer
            except Refused as refusal:
                self.refuse(refusal)
        return taken

    def refuse(self, refusal: Refused) -> None:
        """A signal's sender hears nothing back, so its refusal goes to the journal."""
        self._refused += 1
        if len(self.refusals) < _MOST_REFUSALS:
            key = f"refused/{workflow.info().run_id}/{self._refused}"
            body = {"reason": refusal.reason, "message": str(refusal)}
            self.refusals.append(Note(key=key, kind="answer_refused", body=body))
