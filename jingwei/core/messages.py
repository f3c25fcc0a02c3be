"""What a conversation is made of, whichever protocol it is shown in."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from jingwei.core.data import Frozen, JsonObject
from jingwei.core.generation import Response
from jingwei.core.images import Image

MOST_ATTACHMENTS = 16

PREVIEW_BYTES = 512


class ImageReference(Frozen):
    """Names an image in the Session's journal."""

    digest: str = Field(pattern="^[0-9a-f]{64}$")
    media_type: str

    @classmethod
    def to(cls, image: Image) -> "ImageReference":
        return cls(digest=image.digest, media_type=image.media_type)


class Said(Frozen):
    """One message. The user sends a `request` or a `reply`; the agent an `answer` or a `question`."""

    role: Literal["request", "reply", "answer", "question"]
    text: str = Field(repr=False)
    images: tuple[ImageReference, ...] = ()
    typed: bool = False
    """An answer whose text is the JSON of typed output."""
    reply_to: str | None = None
    task_id: str | None = None


class Exchange(Frozen):
    """A call that returned, with the view of its result that a model is shown."""

    call_key: str
    name: str
    arguments: JsonObject = Field(repr=False)
    view: str = Field(repr=False)
    """The result as text (a string as it is, anything else as JSON), or the start of it."""
    is_json: bool
    size: int
    """Bytes in the whole result."""
    whole: bool
    reference: str
    images: tuple[ImageReference, ...] = ()


CallEnd = Literal["returned", "failed", "denied", "not_run", "unknown"]


@dataclass
class Call:
    """One call of a step, as far as it has got."""

    key: str
    name: str
    arguments: JsonObject = field(repr=False)
    end: CallEnd = "not_run"
    exchange: Exchange | None = None
    """Set if it returned a result that can be shown."""
    account: str = ""
    """Otherwise, what became of it, in the runtime's own words."""
    is_untouched: bool = True
    """Nothing has been recorded of it since the model asked for it."""
    claimed: bool = False
    edited: bool = False
    """A person changed the model's arguments, and `arguments` is what really ran."""
    effects_within: dict[str, "Call"] = field(default_factory=dict)
    """For a sub-agent, its calls that may have changed something. They are shown if it has no answer."""


@dataclass(kw_only=True)
class _Entry:
    seq: int
    """The record that it begins with."""
    at: float
    turn: str
    response: Response | None = None
    """What a model sent, if one wrote this. It has the reasoning, and what the provider wants back."""
    model: str | None = None


@dataclass(kw_only=True)
class Speech(_Entry):
    said: Said

    @property
    def images(self) -> tuple[ImageReference, ...]:
        return self.said.images


@dataclass(kw_only=True)
class Step(_Entry):
    """A model's message with its calls, or one call that a custom agent made."""

    calls: list[Call]

    @property
    def images(self) -> tuple[ImageReference, ...]:
        return tuple(image for call in self.calls if call.exchange for image in call.exchange.images)


Entry = Speech | Step
