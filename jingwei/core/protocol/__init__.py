"""How an agent talks to a model: the prompt that goes out, and the action that comes back."""

from jingwei.core.protocol.answer_text import AnswerText
from jingwei.core.protocol.prompt import RESERVED, Prompt, build_prompt
from jingwei.core.protocol.reading import read_action, read_answer

__all__ = [
    "RESERVED",
    "AnswerText",
    "Prompt",
    "build_prompt",
    "read_action",
    "read_answer",
]
