"""For testing your own agents."""

from jingwei.testing.crash import kill_worker_in
from jingwei.testing.evaluate import evaluate
from jingwei.testing.judging import Case, Expected
from jingwei.testing.local import local
from jingwei.testing.measures import Evaluation
from jingwei.testing.scripted import Reply, ScriptedModel, answer, ask, call, fail, last_result, raw

__all__ = [
    "Case",
    "Evaluation",
    "Expected",
    "Reply",
    "ScriptedModel",
    "answer",
    "ask",
    "call",
    "evaluate",
    "fail",
    "kill_worker_in",
    "last_result",
    "local",
    "raw",
]
