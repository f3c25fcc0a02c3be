"""`From`, through the whole loop."""

from typing import Annotated

import pytest

from jingwei import Agent, ConfigError, From, Tool, ToolError, tool
from jingwei.activities.session_cache import SessionCache
from jingwei.core.protocol.wording import AFTER_A_WRITE
from jingwei.testing import call, local

FIND, RENEW = call("find_book", title="Emma"), call("renew", code="B-90")


@pytest.fixture
def library(script):
    def library(*steps, protocol="json", approval=False, before="", others=(), window=8192):
        @tool(effect="read_only")
        def find_book(title: str):
            if title != "Emma":
                raise ToolError('{"code": "B-404"}')
            return {"blurb": before, "code": "B-90"}

        @tool(approval=approval)
        def renew(code: Annotated[str, From(find_book, "code")]):
            library.renewed.append(code)

        library.renewed, library.script = [], script(*steps, protocol=protocol)
        model = library.script.model(context_window=window)
        return local(Agent("desk", model=model, tools=[find_book, renew, *others]))

    return library


def last_message(request):
    return request["messages"][-1]["content"]


def allowed(request):
    branches = request["response_format"]["json_schema"]["schema"]["anyOf"]
    return [branch["properties"]["name"]["const"] for branch in branches if "name" in branch["properties"]]


@pytest.mark.parametrize("protocol", ["json", "native"])
async def test_a_value_that_the_user_typed_is_corrected_before_anyone_is_asked(library, protocol):
    async with library(RENEW, FIND, RENEW, "Done.", protocol=protocol, approval=True) as client:
        turn = await client.run("desk", "Renew B-90.")
        assert len(library.script.requests) == 3 and turn.pending.arguments == {"code": "B-90"}
        assert (await client.approve(turn)).status == "completed" and library.renewed == ["B-90"]
    assert "code must come from code in a result of find_book" in last_message(library.script.requests[1])
    assert "x-jingwei" not in str(library.script.requests)


async def test_an_error_is_no_source_and_a_stubborn_model_never_writes(library):
    async with library(call("find_book", title="?"), lambda _: call("renew", code="B-404")) as client:
        assert (await client.run("desk", "Renew it.")).status == "stopped"
    assert library.renewed == []


async def test_a_value_outlasts_a_cut_result_trimming_and_the_workers_memory(library, monkeypatch):
    monkeypatch.setattr(SessionCache, "rest", lambda cache, session: cache._running.pop(session, None))
    async with library(FIND, *["Yes."] * 5, RENEW, "Done.", before="x" * 100_000, window=2048) as client:
        for message in ["Find Emma.", *["Chat. " * 250] * 4, "Renew it."]:
            turn = await client.run("desk", message, session="long")
    assert turn.status == "completed" and library.renewed == ["B-90"]
    assert "B-90" not in str(library.script.requests[:-1])
    assert "Find Emma." not in str(library.script.requests[-2])


async def test_another_sessions_lookup_is_no_source(library):
    async with library(FIND, "Found.", RENEW, "Sorry.") as client:
        await client.run("desk", "Find Emma.", session="one")
        await client.run("desk", "Renew it.", session="two")
    assert library.renewed == []


async def test_a_person_may_edit_a_call_to_a_value_of_their_own(library):
    async with library(FIND, RENEW, "Done.", approval=True) as client:
        await client.approve(await client.run("desk", "Renew Emma."), arguments={"code": "B-91"})
    assert library.renewed == ["B-91"]


async def test_the_schema_leads_to_the_lookup_and_the_system_text_stays_the_same(library):
    async with library(FIND, RENEW, "Done.") as client:
        await client.run("desk", "Renew Emma.")
    first, second, _ = library.script.requests
    assert (allowed(first), allowed(second)) == (["find_book"], ["find_book", "renew"])
    assert first["messages"][0] == second["messages"][0]


async def test_the_schema_never_drives_the_model_from_one_write_to_another(library):
    burn = Tool("burn_all", parameters={}, run=dict)
    async with library("No.", others=[burn]) as client:
        await client.run("desk", "Renew Emma.")
    assert allowed(library.script.requests[0]) == ["find_book", "renew", "burn_all"]


async def test_only_a_write_is_followed_by_the_remark_and_the_journal_gives_it_back(library):
    async with library(FIND, RENEW, "Done.") as client:
        await client.run("desk", "Renew Emma.", session="s")
        records = [record async for record in client.records("s", kinds=["model_request"])]
        rebuilt = [(await client.model_input("s", record)).messages[-1].content for record in records]
    assert rebuilt == [last_message(request) for request in library.script.requests]
    assert [AFTER_A_WRITE in text for text in rebuilt] == [False, False, True]


async def test_a_source_that_the_agent_lacks_is_refused_at_the_start(script):
    parameters = {"properties": {"code": From("find_bok").mark({"type": "string"})}}
    agent = Agent("desk", model=script().model(), tools=[Tool("renew", parameters=parameters, run=dict)])
    with pytest.raises(ConfigError, match="From\\('find_bok'\\)"):
        async with local(agent):
            pass
