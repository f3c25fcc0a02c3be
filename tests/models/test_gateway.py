"""Validation, scheduling, streaming and records."""

import asyncio
import json

import pytest

from jingwei.core.generation import Delta, JsonSchema, ModelError, NativeTools, Response, ToolCall
from jingwei.models.fragments import BUFFER_LIMIT
from jingwei.models.gateway import Gateway
from jingwei.models.model import Model
from jingwei.models.records import RecordError, read_record
from tests.models.server import DONE, DROP, HANG, TOOLS, Onlooker, Reply, answer, ask, call, event, events

REQUIRED = NativeTools(tools=TOOLS.tools, choice="required")
NAMED = NativeTools(tools=TOOLS.tools, choice="named", named="time")


class Records(list):
    async def __call__(self, record):
        await asyncio.sleep(0)
        self.append(read_record(record.model_dump_json()))


class Scripted:
    def __init__(self, response, deltas=()):
        self.response, self.deltas = response, deltas

    async def generate(self, request, on_delta):
        for text in self.deltas:
            on_delta(Delta(kind="text", text=text))
        if isinstance(self.response, Exception):
            raise self.response
        return self.response


async def failure(awaitable):
    with pytest.raises(ModelError) as caught:
        await awaitable
    return caught.value


async def provided(provider):
    async with Gateway(Model("m", provider=provider, stream=True)) as gateway:
        return [item async for item in gateway.stream(ask())]


@pytest.mark.parametrize(
    ("constraint", "reply"),
    [
        (REQUIRED, answer("private")),
        (NAMED, answer(tool_calls=[call("weather")])),
        (TOOLS, answer(tool_calls=[call("private")])),
        (TOOLS, answer(tool_calls=[call(arguments='{"city":["private"]}')])),
        (TOOLS, answer(tool_calls=[call(arguments="private")])),
        (None, answer(tool_calls=[call()])),
        (JsonSchema(definition={"maximum": 1.5}), answer("2")),
        (JsonSchema(definition={"pattern": r"^\d$"}), answer('"private"')),
        (JsonSchema(definition={}), answer("private")),
    ],
)
async def test_generate_enforces_what_the_server_ignored_and_send_leaves_it(send, connect, constraint, reply):
    unchecked = await send(reply, ask(constraint=constraint))
    error = await failure(connect().generate(ask(constraint=constraint)))
    assert (error.kind, error.response) == ("rejected", unchecked) and "private" not in repr(error)


async def test_a_call_that_obeys_the_tool_choice_is_returned(server, connect):
    server.says(answer(tool_calls=[call("time")]))
    assert (await connect().generate(ask(constraint=NAMED))).tool_calls[0].name == "time"
    assert server.bodies()[0]["tool_choice"]["function"] == {"name": "time"}


class Holder(Onlooker):
    """Keeps its slot until it is let go."""

    def __init__(self):
        super().__init__()
        self.holding, self.let_go = asyncio.Event(), asyncio.Event()

    async def sending(self):
        await super().sending()
        self.holding.set()
        await self.let_go.wait()


async def test_a_burst_waits_its_turn_in_order_within_the_concurrency():
    gateway, order, running = (
        Gateway(Model("m", provider=Scripted(Response(finish_reason="stop")))),
        [],
        set(),
    )

    async def turn(number):
        class Counting(Onlooker):
            async def sending(self):
                order.append(number)
                running.add(gateway.snapshot().running)
                await asyncio.sleep(0)

        await gateway.call(ask(), Counting(), wait=True)

    await asyncio.gather(*map(turn, range(500)))
    assert order == list(range(500)) and max(running) == 4 and gateway.snapshot().in_flight == 0


async def test_a_full_queue_overloads_a_slow_one_times_out_and_neither_leaks_a_slot(connect):
    records, holder, refused = Records(), Holder(), Onlooker()
    gateway = connect(concurrency=1, queue=1, recorder=records)
    held = asyncio.create_task(gateway.call(ask(), holder))
    await holder.holding.wait()
    queued = asyncio.create_task(gateway.generate(ask(), timeout=0.05))
    await asyncio.sleep(0)
    assert (await failure(gateway.generate(ask()))).kind == "overloaded"
    assert (await failure(gateway.call(ask(), refused))).unsent and refused.told == ["overloaded"]
    assert (await failure(queued)).kind == records[1].failure == "queue_timeout"
    holder.let_go.set()
    await held
    assert (await gateway.generate(ask())).text == "hi" and gateway.snapshot().in_flight == 0


async def test_a_witness_hears_of_the_end_once_and_after_the_slot_is_free(connect):
    gateway = connect()

    class Checking(Onlooker):
        async def ended(self, response, error):
            await super().ended(response, error)
            self.told.append(gateway.snapshot().running)

    good, bad = Checking(), Checking()
    response = await gateway.call(ask(), good)
    await failure(gateway.call(ask(max_tokens=0), bad))
    assert (good.told, good.response, bad.told) == (["sending", "ended", 0], response, ["invalid_request", 0])


@pytest.mark.parametrize("error", [LookupError(), TimeoutError(), ModelError("server", "Mine.")])
async def test_what_a_witness_raises_before_sending_stops_the_call_and_comes_back_unchanged(
    server, connect, error
):
    class Refusing(Onlooker):
        async def sending(self):
            raise error

    gateway, witness = connect(), Refusing()
    with pytest.raises(type(error)) as caught:
        await gateway.call(ask(), witness)
    assert caught.value is error and not (witness.told or server.requests or gateway.snapshot().in_flight)


async def test_only_a_request_that_found_no_connection_is_unsent(server, connect):
    server.says(DROP)
    assert not (await failure(connect().generate(ask()))).unsent
    await server.stop()
    assert (await failure(connect().generate(ask()))).unsent


async def test_calls_that_are_still_being_recorded_count_as_in_flight():
    release = asyncio.Event()

    async def slow(record):
        if record.kind == "model_result":
            await release.wait()

    gateway = Gateway(Model("m", provider=Scripted(Response(finish_reason="stop"))), recorder=slow)
    calls = []
    for count in range(1, 65):
        calls.append(asyncio.create_task(gateway.generate(ask())))
        while gateway.snapshot().running or gateway.snapshot().in_flight < count:
            await asyncio.sleep(0)
    assert (await failure(gateway.generate(ask()))).kind == "overloaded"
    release.set()
    await asyncio.gather(*calls)


async def test_the_deadline_starts_at_admission_and_cannot_be_extended(server, connect):
    class Slow(Onlooker):
        async def sending(self):
            await asyncio.sleep(0.03)

    error = await failure(connect(timeout=0.02).call(ask(), Slow(), timeout=999))
    assert (error.kind, error.unsent, server.requests) == ("timeout", True, [])


async def test_cancelling_closes_the_connection_and_keeps_the_fragments(server, connect):
    server.says(events([event(content="So far"), HANG]))
    seen, witness = asyncio.Event(), Onlooker()
    task = asyncio.create_task(connect(stream=True).call(ask(), witness, on_delta=lambda _: seen.set()))
    await seen.wait()
    task.cancel()
    await server.hung_up.wait()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (witness.told, witness.response.text) == (["sending", "cancelled"], "So far")


async def test_a_timeout_closes_the_connection_and_the_next_call_works(server, connect):
    gateway = connect(concurrency=1)
    server.says(Reply([HANG]))
    assert (await failure(gateway.generate(ask(), timeout=0.3))).kind == "timeout"
    await server.hung_up.wait()
    server.says(answer())
    assert (await gateway.generate(ask())).text == "hi"


async def test_deltas_arrive_before_the_end_and_the_response_after_its_record(server, connect):
    records, go = Records(), asyncio.Event()
    server.says(events([event(content="a"), go, event("stop", content="b"), DONE]))
    stream = connect(stream=True, recorder=records, temperature=0).stream(ask(max_tokens=5))
    assert (await anext(stream)).text == "a" and len(records) == 1
    go.set()
    assert (await anext(stream)).text == "b"
    assert await anext(stream) == records[1].response and records[1].response.text == "ab"
    assert records[0].request == ask(max_tokens=5) and records[0].call_id == records[1].call_id
    assert records[0].options.items() >= {"max_tokens": 5, "temperature": 0, "stream": True}.items()


@pytest.mark.parametrize("leave", ["break", "close the gateway"])
async def test_walking_away_cancels_the_call_which_is_still_recorded(server, connect, leave):
    records = Records()
    server.says(events([event(content="a"), HANG]))
    gateway = connect(stream=True, recorder=records)
    if leave == "break":
        async for _ in gateway.stream(ask()):
            break
    else:
        await anext(stream := gateway.stream(ask()))
        await gateway.aclose()
        assert (await failure(anext(stream))).kind == "cancelled"
    await server.hung_up.wait()
    while len(records) < 2:
        await asyncio.sleep(0)
    assert (records[1].failure, records[1].response.text) == ("cancelled", "a")


@pytest.mark.parametrize(("broken", "sent"), [("model_request", 0), ("model_result", 1)])
async def test_nothing_is_sent_or_used_without_its_record(server, connect, broken, sent):
    async def recorder(record):
        if record.kind == broken:
            raise OSError

    with pytest.raises(RecordError):
        await connect(recorder=recorder).generate(ask())
    assert len(server.requests) == sent


@pytest.mark.parametrize("version", [{}, {"version": 2}, {"version": True}, {"version": "1"}])
def test_a_record_of_another_version_is_refused(version):
    record = {"kind": "model_result", "call_id": "a", "response": None}
    assert read_record(json.dumps(record | {"version": 1})).call_id == "a"
    with pytest.raises(RecordError):
        read_record(json.dumps(record | version))


async def test_a_slow_reader_gets_all_the_text_in_a_bounded_number_of_deltas():
    parts = [f"{number} " for number in range(2000)]
    *deltas, response = await provided(Scripted(Response(text="".join(parts), finish_reason="stop"), parts))
    assert len(deltas) == BUFFER_LIMIT and "".join(delta.text for delta in deltas) == response.text


@pytest.mark.parametrize(
    ("provider", "kind"),
    [
        (Scripted(Response(text="b", finish_reason="stop"), ["a"]), "protocol"),
        (Scripted(Response(text="a", finish_reason="length")), "incomplete"),
        (Scripted(Response(text="a" * 2**23, finish_reason="stop")), "protocol"),
        (Scripted(Response(finish_reason="stop"), ["a" * 2**20] * 9), "protocol"),
        (
            Scripted(Response(tool_calls=[ToolCall(id="a", name="a", arguments={"n": float("nan")})])),
            "protocol",
        ),
        (Scripted("text"), "protocol"),
        (Scripted(KeyError("private")), "server"),
    ],
)
async def test_another_provider_is_held_to_the_same_contract(provider, kind):
    error = await failure(provided(provider))
    assert error.kind == kind and "private" not in str(error)
