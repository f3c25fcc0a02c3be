"""For testing your own agents."""

from jingwei.testing.local import local
from jingwei.testing.scripted import Reply, ScriptedModel, answer, ask, call, fail, raw

__all__ = ["Reply", "ScriptedModel", "answer", "ask", "call", "fail", "local", "raw"]
