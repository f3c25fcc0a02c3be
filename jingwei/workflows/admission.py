"""Where answers arrive, by update or by signal. One is admitted at a time, for the journal to decide on."""

import asyncio
from dataclasses import dataclass, field

from temporalio import workflow
from temporalio.common import RawValue

from jingwei.core import keys, names
from jingwei.core.answers import Answer
from jingwei.core.errors import Refused
from jingwei.core.records import AnswerRefused
from jingwei.core.report import TurnReport
from jingwei.core.turn_states import ENDS_ANY_WAIT, NEEDS_SIGHT_OF_THE_CALL, admit, stale
from jingwei.core.work import Note
from jingwei.workflows.wire import unpack

_MOST_HELD = 20
"""Of early signals, and of refusals that have yet to be recorded."""


@dataclass
class Admitted:
    answer: Answer
    by_signal: bool = False
    verdict: asyncio.Future[Refused | None] = field(default_factory=asyncio.Future)


class AnswerAdmission:
    def __init__(self, waiting: TurnReport | None) -> None:
        self.waiting = waiting
        """The Turn that the run is parked after. None while a Turn runs."""
        self.admitted: Admitted | None = None
        self.early: list[Answer] = []
        """Signals that came while a Turn ran. One may answer the wait that it is about to end in."""
        self.refusals: list[Note] = []
        self._refused = 0

    def check(self, raw: object) -> Answer:
        """Raise `Refused` unless the answer can be taken now. This changes nothing."""
        return self._check(unpack(Answer, raw, strict=True))

    def signal(self, name: str, arguments: list[RawValue]) -> None:
        raw = arguments[0] if len(arguments) == 1 else None
        try:
            if name != names.ANSWER:
                raise Refused("invalid", f"The only signal is `{names.ANSWER}`.")
            self._receive(unpack(Answer, raw, strict=True))
        except Refused as refusal:
            self.refuse(refusal)

    def reopen(self) -> None:
        """The journal refused the admitted answer, so the signals behind it get their chance."""
        early, self.early, self.admitted = self.early, [], None
        for answer in early:
            try:
                self._receive(answer)
            except Refused as refusal:
                self.refuse(refusal)

    def take_early(self, waiting: TurnReport | None) -> Answer | None:
        """The first early signal that answers this Turn's wait. The others are refused."""
        early, self.early, taken = self.early, [], None
        for answer in early:
            try:
                admit(waiting, answer)
                if taken or answer.kind in NEEDS_SIGHT_OF_THE_CALL:
                    raise stale(answer)
                taken = answer
            except Refused as refusal:
                self.refuse(refusal)
        return taken

    def refuse(self, refusal: Refused) -> None:
        """A signal's sender hears nothing back, so its refusal goes to the journal."""
        self._refused += 1
        if len(self.refusals) < _MOST_HELD:
            key = keys.refused_signal(workflow.info().run_id, self._refused)
            self.refusals.append(
                Note(key=key, body=AnswerRefused(reason=refusal.reason, message=str(refusal)))
            )

    def _check(self, answer: Answer) -> Answer:
        if answer.kind in ENDS_ANY_WAIT:
            raise Refused("wrong_kind", f"`{answer.kind}` is not an answer. Cancel the workflow instead.")
        answer.check()
        if self.admitted:
            raise Refused(
                "stale", "Another answer got there first. Use `show` to see where the Session stands."
            )
        if not self._is_for_a_later_turn(answer):
            admit(self.waiting, answer)
        return answer

    def _is_for_a_later_turn(self, answer: Answer) -> bool:
        """After an operator resets an old run, the journal is ahead of it, and the journal decides."""
        waiting = self.waiting
        if waiting is None or names.task_of(answer.to) != waiting.task_id:
            return False
        return names.ordinal(answer.to) > names.ordinal(waiting.turn_id)

    def _receive(self, answer: Answer) -> None:
        if (self.waiting is None or self.admitted) and len(self.early) < _MOST_HELD:
            self.early.append(answer)
        else:
            self.admitted = Admitted(self._check(answer), by_signal=True)
