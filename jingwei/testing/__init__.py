"""For testing your own agents."""

from jingwei.testing.crash import kill_worker_in
from jingwei.testing.local import local
from jingwei.testing.scripted import Reply, ScriptedModel, answer, ask, call, fail, last_result, raw

__all__ = [
    "Reply",
    "ScriptedModel",
    "answer",
    "ask",
    "call",
    "fail",
    "kill_worker_in",
    "last_result",
    "local",
    "raw",
]
