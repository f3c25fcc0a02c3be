import pytest

from benchmarks.evaluation import tasks
from benchmarks.evaluation.cases import Refusal
from benchmarks.evaluation.tables import judged

CANCEL_MARA = next(tasks.problems("tune"))
FIND = {"tool": "latest_order", "arguments": {"customer": "Mara"}}
CANCEL = {"tool": "cancel_order", "arguments": {"order_id": "A-317"}}
REFUSED = {"tool": "cancel_order", "arguments": {"order_id": "Mara"}, "refused": True}


@pytest.mark.parametrize(
    ("calls", "answer", "finished", "wrong"),
    [
        ([REFUSED, FIND, FIND, CANCEL], "Done", True, 0),
        ([FIND, CANCEL], None, False, 0),
        ([FIND], "Done", False, 0),
        ([FIND, CANCEL, CANCEL], "Done", False, 1),
    ],
)
def test_a_task_is_finished_only_with_exactly_its_writes_and_an_answer(calls, answer, finished, wrong):
    outcome = judged(CANCEL_MARA, {"calls": calls, "answer": answer, "ending": ""})
    assert (outcome.finished, outcome.verdicts.count("wrong")) == (finished, wrong)


def test_the_forty_reported_tasks_share_no_tool_with_the_tuning_ones():
    report, tune = (
        {f.name for one in tasks.problems(half) for f in one.functions} for half in ("report", "tune")
    )
    assert len(list(tasks.problems("report"))) == 40 and tune and not report & tune


def test_every_tool_that_takes_an_id_refuses_an_unknown_one():
    functions = [
        f for problem in tasks.problems("report") for f in problem.functions if f.writes or f.sources
    ]
    assert functions
    for function in functions:
        with pytest.raises(Refusal):
            function.body(**dict.fromkeys(function.parameters["required"], "made up"))
