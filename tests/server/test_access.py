"""Every route, asked by everyone who must be refused."""

import re

import httpx
import pytest
from starlette.exceptions import HTTPException

import jingwei
from jingwei import ConfigError
from jingwei.server import Limits, Person, create_app
from jingwei.server.app import ENDPOINTS
from jingwei.testing import call
from tests.server.support import PEOPLE, PNG, events_of

ROUTES = {f"{each.method} {each.path.replace(':path', '')}": each for each in ENDPOINTS}
LISTS = {"GET /api/sessions": "sessions", "GET /api/inbox": "waits"}
HOLD_NO_SESSION = {"GET /api/me", "GET /openapi.json", "GET /api/changes"}  # The last has its own test.


@pytest.fixture
async def waiting(open_site, shop, script):
    """A site where Session `s`, of the tenant acme, has an image and waits for an approval."""
    model = script(call("refund", order="42", cents=500), "Refunded.")
    site = await open_site(shop.agent(model.model(images=True)), limits=Limits(stream_seconds=0.05))
    site.turn = (await site.say("A secret request", images=[PNG]))["turn_id"]
    site.digest = (await site.client.conversation("s"))[0].images[0].digest
    site.step = (await site.client.steps("s"))[0].key
    return site


async def ask(site, route, who, **headers):
    """A request to this route that would work, if it came from the right person."""
    method, path = route.split()
    approval = {"interruptId": site.turn, "status": "resolved", "payload": {"approved": True}}
    body = {
        "ag-ui": {"threadId": "s", "runId": "r", "messages": [], "resume": [approval]},
        "messages": {"text": "Hello"},
        "answers": {"to": site.turn, "kind": "approve"},
        "grants": {"more": {"steps": 1}, "why": "A test."},
    }.get(path.rpartition("/")[2], {})
    return await site.http.request(
        method,
        path.format(session="s", agent="desk", digest=site.digest),
        params={"step": site.step} if path.endswith("prompt") else None,
        json=body if method == "POST" else None,
        headers=({"authorization": f"Bearer {who}"} if who else {}) | headers,
    )


async def journal_of(site):
    return [record.key async for record in site.client.records("s")]


@pytest.mark.parametrize("route", ROUTES)
async def test_a_route_refuses_no_token_another_origin_another_host_and_another_tenant(waiting, route):
    before = await journal_of(waiting)
    strangers = [
        (None, {}, 401, "unauthenticated"),
        ("wrong", {}, 401, "unauthenticated"),
        ("operator", {"origin": "https://other.test"}, 403, "wrong_origin"),
        ("operator", {"origin": "http://127.0.0.1:1"}, 403, "wrong_origin"),
        ("operator", {"origin": "null"}, 403, "wrong_origin"),
        ("operator", {"sec-fetch-site": "cross-site"}, 403, "wrong_origin"),
        ("operator", {"host": "other.test", "origin": "http://other.test"}, 403, "wrong_host"),
    ]
    for who, headers, status, reason in strangers:
        response = await ask(waiting, route, who, **headers)
        assert (response.status_code, response.json()["reason"]) == (status, reason)
        assert "access-control-allow-origin" not in response.headers

    rival = await ask(waiting, route, "rival")
    assert "secret" not in rival.text
    if route in LISTS:
        assert rival.json()[LISTS[route]] == []
    elif route not in HOLD_NO_SESSION:
        assert rival.status_code == (403 if ROUTES[route].is_codec else 404)
    assert await journal_of(waiting) == before

    allowed = await ask(
        waiting, route, "operator" if ROUTES[route].is_codec else "manager", origin=waiting.url
    )
    assert allowed.status_code == (409 if route.endswith("messages") else 200)  # The Session is waiting.
    assert route not in LISTS or "secret" in allowed.text


async def test_another_tenants_session_looks_like_none_and_takes_no_message(waiting):
    theirs = await waiting.get("/api/sessions/s/conversation", "rival")
    missing = await waiting.get("/api/sessions/t/conversation", "rival")
    assert theirs.text == missing.text.replace("'t'", "'s'")
    for messages in ([], [{"id": "1", "role": "user", "content": "Hello"}]):
        body = {"threadId": "s", "runId": "r", "messages": messages}
        assert (await waiting.post("/agents/desk/ag-ui", body, "rival")).status_code == 404


async def test_someone_who_may_not_approve_cannot_decide_grant_or_read_prompts(waiting, shop):
    for route in ROUTES:
        if re.search("/(ag-ui|answers|grants|run|prompt|decode|encode)$", route):
            assert (await ask(waiting, route, "customer")).json()["reason"] == "forbidden", route
    assert shop.paid == []


async def test_the_journal_names_the_person_whom_authenticate_named(waiting):
    claim = {"to": waiting.turn, "kind": "approve", "by": "someone else"}
    assert (await waiting.post("/api/sessions/s/answers", claim)).status_code == 400
    payload = {"approved": True, "by": "someone else"}
    await waiting.run(resume=[{"interruptId": waiting.turn, "status": "resolved", "payload": payload}])
    assert [record.body["by"] async for record in waiting.client.records("s", kinds=["approval"])] == [
        "manager"
    ]


async def test_changes_tell_nothing_of_another_tenant(open_site, shop, script):
    site = await open_site(shop.agent(script("One.", "Two.").model()))
    async with site.http.stream("GET", "/api/changes", headers={"authorization": "Bearer rival"}) as response:
        lines = (line async for line in response.aiter_lines() if line.startswith("data: "))
        assert await anext(lines) == 'data: {"sessions":null}'
        await site.say("Hello", "theirs", "customer")
        await site.say("Hello", "ours", "rival")
        assert await anext(lines) == 'data: {"sessions":["ours"]}'


async def test_an_agent_that_is_not_served_is_out_of_reach_with_its_sessions(open_site, shop, script):
    model = script(call("refund", order="42", cents=500)).model()
    both = await open_site(shop.agent(model), shop.agent(model, "payroll"))
    await both.say("Pay", agent="payroll")
    site = await open_site("desk", client=both.client)
    assert (await site.get("/api/sessions/s/conversation")).status_code == 404
    assert (await site.get("/api/inbox")).json()["waits"] == []
    assert (await site.get("/api/sessions")).json()["sessions"] == []
    refused = await site.post("/api/sessions/t/messages", {"text": "Pay", "agent": "payroll"})
    assert refused.json()["reason"] == "unknown_agent"


async def test_an_exceptions_text_reaches_only_someone_who_may_approve(open_site, script):
    @jingwei.tool(effect="read_only")
    def look() -> str:
        """Look."""
        raise RuntimeError("password=canary")

    site = await open_site(jingwei.Agent("desk", model=script(call(look)).model(), tools=[look]))
    await site.say("Look")

    async def seen_by(who):
        pages = [await site.get(f"/api/sessions/s/{page}", who) for page in ("conversation", "events")]
        return "".join(page.text for page in pages) + repr(await site.run(who=who))

    assert "canary" in await seen_by("manager")
    assert "canary" not in await seen_by("customer")


async def test_the_token_opens_everything_and_its_cookie_only_the_codec(open_site, shop, script):
    site = await open_site(shop.agent(script().model()), authenticate=None, token="letmein")
    for wrong in ("letmei", "letmein2", "é".encode()):
        header = b"Bearer " + (wrong if isinstance(wrong, bytes) else wrong.encode())
        assert (await site.http.get("/api/me", headers={"authorization": header})).status_code == 401
    assert (await site.http.post("/codec/decode", json={})).status_code == 401

    me = await site.http.get("/api/me", headers={"authorization": "bearer letmein"})
    cookie = me.headers["set-cookie"].partition(";")[0]
    assert me.json()["may_approve"] and "letmein" not in cookie
    assert (await site.http.post("/codec/decode", json={}, headers={"cookie": cookie})).status_code == 200
    assert (await site.http.get("/api/inbox", headers={"cookie": cookie})).status_code == 401


async def test_a_named_host_and_origin_are_let_in_however_they_were_spelled(open_site, shop, script):
    options = {"hosts": ["Agents.Example.test:443"], "origins": ["HTTPS://App.Example.test:443/"]}
    site = await open_site(shop.agent(script().model()), temporal_ui="http://127.0.0.1:1/", **options)
    site.turn = site.digest = None
    origin = "https://app.example.test"
    response = await ask(site, "GET /api/me", "manager", origin=origin, host="agents.example.test")
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, origin)

    ui = {"origin": "http://127.0.0.1:1"}
    assert (await ask(site, "POST /codec/decode", "operator", **ui)).status_code == 200
    assert (await ask(site, "GET /api/me", "operator", **ui)).status_code == 403


async def test_the_console_itself_needs_no_token_but_refuses_other_hosts_origins_and_files(waiting):
    for path in ("/", "/console/main.js"):
        page = await waiting.http.get(path, headers={"sec-fetch-site": "cross-site"})
        assert page.status_code == 200 and "frame-ancestors 'none'" in page.headers["content-security-policy"]
        for header in ({"host": "other.test"}, {"origin": "https://other.test"}):
            assert (await waiting.http.get(path, headers=header)).status_code == 403
    for path in ("/console/..%2Fapp.py", "/console/app.py"):
        assert (await waiting.http.get(path)).json()["reason"] == "not_found"


@pytest.mark.parametrize(("returned", "status"), [(PEOPLE["manager"], 200), (None, 401), (True, 500)])
async def test_a_plain_function_authenticates_only_by_returning_a_person(
    open_site, shop, script, returned, status
):
    site = await open_site(shop.agent(script().model()), authenticate=lambda request: returned)
    assert (await site.get("/api/me")).status_code == status


async def test_an_http_error_from_authenticate_has_the_form_of_any_other(open_site, shop, script):
    def refuse(request):
        raise HTTPException(403, "Your account is closed.")

    response = await (await open_site(shop.agent(script().model()), authenticate=refuse)).get("/api/me")
    assert response.json() == {"reason": "forbidden", "message": "Your account is closed."}


@pytest.mark.parametrize(
    "make",
    [
        lambda: create_app("desk"),
        lambda: create_app("desk", token=" "),
        lambda: create_app(["desk"], token="t"),
        lambda: create_app("desk", token="t", origins=["*"]),
        lambda: create_app("desk", token="t", hosts="example.test"),
        lambda: Person(name="customer", labels={"tenant": None}),
        lambda: Person(name="customer", labels={}, may_approve="no"),
    ],
)
def test_a_setting_that_would_leave_the_server_open_is_refused(make):
    with pytest.raises(ConfigError):
        make()


async def test_a_body_over_the_limit_is_refused_whether_or_not_it_states_its_length(open_site, shop, script):
    site = await open_site(shop.agent(script().model()), limits=Limits(body_bytes=100))

    async def chunks():
        for _ in range(3):
            yield b" " * 40

    headers = {"authorization": "Bearer manager", "content-type": "application/json"}
    for content in (b" " * 101, chunks()):
        response = await site.http.post("/api/sessions/s/messages", content=content, headers=headers)
        assert response.status_code == 413 and "100 bytes" in response.text


async def test_a_rate_limit_holds_one_person_back_and_no_other(open_site, shop, script):
    site = await open_site(shop.agent(script().model()), limits=Limits(reads_a_minute=2))
    responses = [await site.get("/api/me") for _ in range(3)]
    assert [response.status_code for response in responses] == [200, 200, 429]
    assert 0 < int(responses[-1].headers["retry-after"]) <= 60
    assert (await site.get("/api/me", "deputy")).status_code == 200


@pytest.mark.parametrize("limits", [{"streams": 1}, {"streams_a_person": 1}])
async def test_a_run_past_the_limit_on_streams_starts_nothing(open_site, shop, script, limits):
    site = await open_site(shop.agent(script("Hello.").model()), limits=Limits(**limits))
    body = {"threadId": "s", "runId": "r", "messages": [{"id": "1", "role": "user", "content": "Hi"}]}
    async with site.http.stream("GET", "/api/changes", headers={"authorization": "Bearer manager"}):
        assert (await site.post("/agents/desk/ag-ui", body)).json()["reason"] == "too_many_streams"
        assert await site.client.sessions() == []
    while (
        response := await site.post("/agents/desk/ag-ui", body)
    ).status_code == httpx.codes.TOO_MANY_REQUESTS:
        assert response.json()["reason"] == "too_many_streams"  # until the server sees the first one close
    assert events_of(response)[-1]["type"] == "RUN_FINISHED"
