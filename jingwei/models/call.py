"""One call: its deadline, its one attempt, and what has been streamed of it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from jingwei.core.generation import Delta, ModelError, Request, Response
from jingwei.models.fragments import Fragments
from jingwei.models.model import Model
from jingwei.models.provider import OnDelta

Attempt: TypeAlias = Callable[[Request, OnDelta | None], Awaitable[Response]]


def allowed_seconds(model: Model, timeout: float | None) -> float:
    """A caller can only tighten the model's timeout."""
    return model.timeout if timeout is None else max(0.0, min(model.timeout, timeout))


class Call:
    def __init__(self, model: Model, attempt: Attempt, timeout: float | None) -> None:
        self.seconds = allowed_seconds(model, timeout)
        self.deadline = asyncio.get_running_loop().time() + self.seconds
        """On the event loop's clock."""
        self._model, self._attempt = model, attempt
        self._fragments = Fragments()

    @property
    def partial(self) -> Response:
        """What has been streamed so far. It is for diagnosis, never for action."""
        return self._fragments.response()

    async def send(self, request: Request, on_delta: OnDelta | None, *, stream: bool) -> Response:
        """Make exactly one attempt. The response is complete, but not yet held to its constraint."""

        def collect(delta: Delta) -> None:
            self._fragments.add(delta)
            if on_delta is not None:
                on_delta(delta)

        try:
            if asyncio.get_running_loop().time() >= self.deadline:
                raise self._late(unsent=True)
            async with asyncio.timeout_at(self.deadline):
                response = await self._attempt(request, collect if stream else None)
        except TimeoutError:
            raise self._late() from None
        except ModelError as error:
            if error.response is None and (partial := self.partial) != Response():
                error.response = partial
            raise
        if stream and self._model.provider and self.partial.text not in (None, response.text):
            raise ModelError("protocol", "The response disagrees with its deltas.", response=self.partial)
        return response

    def failure(self, error: BaseException) -> ModelError:
        """Whatever ended the call, in the form that its witness is told."""
        if isinstance(error, ModelError):
            return error
        if isinstance(error, asyncio.CancelledError):
            return ModelError("cancelled", "The call was cancelled.", response=self.partial)
        return ModelError("protocol", f"The call raised {type(error).__name__}.", response=self.partial)

    def _late(self, unsent: bool = False) -> ModelError:
        return ModelError(
            "timeout",
            f"Model {self._model.name!r} did not finish within {self.seconds:.4g} s. "
            "Allow more time, or ask for fewer tokens.",
            response=self.partial,
            unsent=unsent,
        )
