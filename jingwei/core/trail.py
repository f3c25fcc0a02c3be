"""Numbering an agent's operations, and holding it to the same path when it is entered again.

Operations are numbered through the whole Task, and the number is their key in the journal. After a wait,
an agent is entered again at its last `save`. What it had done since then comes back from the journal under
the same keys, so nothing is run or charged twice. If it took another path, an effect could be repeated
under a new key. So each operation leaves a short mark, and a different mark stops the Turn.
"""

from typing import Any

from jingwei.core import keys, names
from jingwei.core.data import Json, digest
from jingwei.core.plans import Frame
from jingwei.core.report import DIVERGED
from jingwei.core.running_turn import RunningTurn
from jingwei.core.work import Address

_MARK_LENGTH = 8


class Trail:
    def __init__(self, run: RunningTurn, at: Address) -> None:
        self._run, self._task, self._scope = run, names.task_of(at.turn), at.scope
        self._cursor = run.frames.setdefault(at.scope, Frame()).cursor

    @property
    def frame(self) -> Frame:
        return self._run.frames[self._scope]

    def next_key(self, *operation: Json) -> str:
        self._run.check_running()
        mark = digest(*operation)[:_MARK_LENGTH]
        marks_ahead = self._marks_ahead()
        if not marks_ahead:
            self._change_frame(trail=self.frame.trail + mark)
        elif not marks_ahead.startswith(mark):
            self._run.halt(DIVERGED)
        self._cursor += 1
        return keys.operation(self._task, self._scope, self._cursor)

    def save(self, state: Json) -> None:
        self._change_frame(state=state, cursor=self._cursor, trail=self._marks_ahead())

    def _marks_ahead(self) -> str:
        """Those of operations that were made before the wait, and have not been retraced yet."""
        return self.frame.trail[(self._cursor - self.frame.cursor) * _MARK_LENGTH :]

    def _change_frame(self, **changes: Any) -> None:
        self._run.frames[self._scope] = self.frame.model_copy(update=changes)
