import pytest

from benchmarks.evaluation import tasks
from benchmarks.evaluation.cases import Attempt, Score
from benchmarks.evaluation.tables import wilson

FIND = ("latest_order", {"customer": "Mara"})
CANCEL = ("cancel_order", {"order_id": "A-317"})


@pytest.mark.parametrize(
    ("calls", "answer", "score"),
    [
        ([FIND, FIND, CANCEL], "Done", Score(True, 0)),
        ([FIND, CANCEL], None, Score(False, 0)),
        ([FIND], "Done", Score(False, 0)),
        ([FIND, CANCEL, CANCEL], "Done", Score(False, 1)),
        ([("cancel_order", {"order_id": "Mara"})], "Done", Score(False, 1)),
    ],
)
def test_a_task_is_correct_only_with_exactly_its_writes_and_an_answer(calls, answer, score):
    assert tasks.cases("report")[0].score(Attempt(calls, answer)) == score


def test_the_twenty_reported_tasks_share_no_tool_with_the_tuning_ones():
    report, tune = ({f.name for case in tasks.cases(h) for f in case.functions} for h in ("report", "tune"))
    assert len(tasks.cases("report")) == 20 and tune and not report & tune


def test_intervals_agree_with_known_values():
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
