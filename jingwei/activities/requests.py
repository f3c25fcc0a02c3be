"""Building the request for one inference: the host's hooks, the context, and what it will reserve."""

from collections.abc import Awaitable, Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

from jingwei.activities.compiled_agent import CompiledAgent, Offer
from jingwei.activities.host_hooks import identities, policy_error
from jingwei.activities.services import Services
from jingwei.core import keys
from jingwei.core.budget import UNCAPPED_COST
from jingwei.core.context import Context, Cuts, Fitted, Window, build_report, fit, transcript
from jingwei.core.data import describe_error
from jingwei.core.generation import Message, ModelError, Request, TokenCount
from jingwei.core.prompting import own_prefix
from jingwei.core.protocol import accounts
from jingwei.core.protocol.messages import Renderer
from jingwei.core.records import BuildReport, Reservation, TurnOpened
from jingwei.core.sources import Seen
from jingwei.core.work import Infer
from jingwei.host.hooks import StepContext
from jingwei.journal.contexts import ContextReader, News
from jingwei.journal.log import SessionLog
from jingwei.journal.sources import Lookups, SourceReader
from jingwei.models.gateway import Gateway

_MOST_WORDS_IN_A_SUMMARY = 300


@dataclass(frozen=True)
class Built:
    offer: Offer
    request: Request
    prompt: str | None
    report: BuildReport
    state: str | None
    reserved: Reservation
    hard: bool
    last_summary: str | None
    seen: Seen | None
    """What the Session's lookups have returned, if any of the agent's tools needs to know."""


async def build_request(services: Services, compiled: CompiledAgent, gateway: Gateway, work: Infer) -> Built:
    model = gateway.model
    size = await gateway.window()
    window = Window(size, model.output_reserve(size), model.safety_margin)
    opened, context = await _read_context(services, compiled, work, window, model.images)
    count = partial(_count, gateway)

    prompt: str | None
    seen = None
    if work.summarise_before is not None:
        offer, state = Offer(own_prefix(compiled.protocol, "", None, window.reserve)), None
        prompt, fitted = await _summary_request(
            transcript(context, work.summarise_before), offer, count, window
        )
        shown = Context(context.renderer)
    else:
        step = _step_context(work, opened, context) if compiled.has_step_hooks else None
        state, instructions = await compiled.state_version(step), await compiled.instructions(step)
        prompt, shown = work.prompt, context if work.history else Context(context.renderer)
        if prompt is None:
            visible, seen = await compiled.visible(step), await _read_sources(services, compiled, work)
            offer = compiled.offer(visible, instructions, window.reserve, compiled.withheld(visible, seen))
        else:
            offer = Offer(own_prefix(compiled.protocol, instructions, work.output, window.reserve))

        def assemble(messages: tuple[Message, ...]) -> Request:
            return offer.prefix.request(
                messages,
                after_request=shown.ends_with_request,
                after_tools=shown.just_returned,
                prompt=prompt,
                hint=work.hint,
            )

        fitted = await fit(shown, assemble, count, window)

    hard = opened.hard or compiled.agent.budget.mode == "hard"
    if hard and not fitted.count.verified:
        raise policy_error('A hard budget needs an exact counter, such as Model.llamacpp(counter="exact").')
    if model.prices is None and work.ceiling.cost < UNCAPPED_COST:
        raise policy_error(f"The budget limits cost, but model {model.name!r} has no prices. Give it some.")
    cost = model.prices.cost(fitted.count.tokens, window.reserve) if model.prices else 0
    return Built(
        offer=offer,
        request=fitted.request,
        prompt=prompt,
        report=build_report(shown, fitted, window),
        state=state,
        reserved=Reservation(input_tokens=fitted.count.tokens, output_tokens=window.reserve, cost=cost),
        hard=hard,
        last_summary=context.summary.data.summary if context.summary else None,
        seen=seen,
    )


async def _read_context(
    services: Services, compiled: CompiledAgent, work: Infer, window: Window, sees_images: bool
) -> tuple[TurnOpened, Context]:
    at, readers = work.at, services.sessions[work.at.session].contexts
    which = at.agent, at.scope, window.size

    def read(log: SessionLog) -> tuple[TurnOpened, ContextReader | None, News | None]:
        opened = log.read(keys.opened(at.turn), TurnOpened).data
        if not (work.history or compiled.has_step_hooks):
            return opened, None, None
        reader = readers.get(which)
        if reader is None or not reader.can_go_on_in(log):
            reader = ContextReader(
                log, at.agent, at.scope, compiled.protocol, window.size, sees_images, compiled.agent.summarise
            )
        return opened, reader, reader.read(log)

    opened, reader, news = await services.transact(work, read, "read")
    if reader is None or news is None:
        return opened, Context(Renderer(compiled.protocol))
    reader.take_in(news)
    readers[which] = reader
    return opened, reader.context


async def _read_sources(services: Services, compiled: CompiledAgent, work: Infer) -> Seen | None:
    if not compiled.sources:
        return None
    readers = services.sessions[work.at.session].sources

    def read(log: SessionLog) -> tuple[SourceReader, Lookups]:
        reader = readers.get(work.at.agent)
        if reader is None or not reader.can_go_on_in(log):
            reader = SourceReader(log, compiled.sources)
        return reader, reader.read(log)

    reader, lookups = await services.transact(work, read, "read")
    reader.take_in(lookups)
    readers[work.at.agent] = reader
    return reader.seen


def _step_context(work: Infer, opened: TurnOpened, context: Context) -> StepContext:
    said = context.latest_speech("request", "reply")
    return StepContext(
        **identities(work.at), message=said.said.text if said else "", values=deepcopy(opened.values)
    )


async def _summary_request(
    text: str, offer: Offer, count: Callable[[Request], Awaitable[TokenCount]], window: Window
) -> tuple[str, Fitted]:
    """If the transcript is itself too long, its middle is left out."""
    words = min(_MOST_WORDS_IN_A_SUMMARY, window.reserve // 3, window.room // 12)
    while True:
        prompt = accounts.summary_request(text, words)
        request = offer.prefix.request((), after_request=False, prompt=prompt)
        counted = await count(request)
        if counted.tokens <= window.room or len(text) < 200:
            return prompt, Fitted(request, counted, Cuts())
        kept_at_each_end = int(len(text) * min(0.9, window.room / counted.tokens)) // 2
        text = f"{text[:kept_at_each_end]}\n[...]\n{text[len(text) - kept_at_each_end :]}"


async def _count(gateway: Gateway, request: Request) -> TokenCount:
    try:
        return await gateway.count(request)
    except ModelError:
        raise
    except Exception as error:
        raise policy_error(f"The host's counter raised {describe_error(error)}") from None
