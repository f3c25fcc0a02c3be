import asyncio
from base64 import b64decode
from urllib.parse import quote

import httpx
import jsonschema
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from jingwei import Budget
from jingwei.server import create_app
from jingwei.testing import answer, ask, call
from tests.server.support import PNG, events_of, on_loopback

REFUND = call("refund", order="42", cents=500)


async def test_a_message_runs_with_the_persons_labels_and_values_and_a_retry_runs_nothing(
    open_site, shop, script
):
    model = script(call("find_order", order="42"), "It is **3500**.")
    site = await open_site(shop.agent(model.model(images=True)))
    name = quote("订单/42?a#b", safe="")
    for _ in range(2):
        await site.say("How much?", "订单/42?a#b", request_id="once", images=[PNG])

    shown = (await site.get(f"/api/sessions/{name}/conversation", "customer")).json()
    request, step, reply = shown["entries"]
    assert (shown["session"]["session_id"], shown["session"]["labels"]) == ("订单/42?a#b", {"tenant": "acme"})
    assert '"account":7' in step["calls"][0]["result"]
    assert (reply["html"], len(model.requests)) == ("<p>It is <strong>3500</strong>.</p>\n", 2)
    image = await site.get(f"/api/sessions/{name}/images/{request['images'][0]['digest']}")
    assert (image.headers["content-type"], image.content) == ("image/png", b64decode(PNG))


async def test_typed_output_is_shown_as_it_is_and_not_as_markdown(open_site, shop, script):
    site = await open_site(shop.agent(script(answer(["*a*", "<b>"])).model(), output=list[str]))
    await site.say("List them")
    html = (await site.get("/api/sessions/s/conversation")).json()["entries"][-1]["html"]
    assert html == "<pre>[&quot;*a*&quot;,&quot;&lt;b&gt;&quot;]</pre>"


async def test_events_pick_up_after_a_cursor(open_site, shop, script):
    site = await open_site(shop.agent(script(call("find_order", order="42"), "Done.").model(stream=True)))
    await site.say("Look")
    events = events_of(await site.get("/api/sessions/s/events"))
    cursor = events[2]["cursor"]
    assert events_of(await site.get(f"/api/sessions/s/events?after={cursor}")) == events[3:]
    headers = {"authorization": "Bearer manager", "last-event-id": str(cursor)}
    assert events_of(await site.http.get("/api/sessions/s/events", headers=headers)) == events[3:]


async def test_the_inbox_is_oldest_first_and_spent_budgets_cannot_crowd_it(open_site, shop, script):
    model = script(*[call("find_order", order="1")] * 2, REFUND, ask("Which?"))
    site = await open_site(shop.agent(model.model()))
    for name in ("a", "b"):
        await site.client.run("desk", "Look", session=name, budget=Budget(steps=1))
    for name in ("c", "d"):
        await site.say(f"Request {name}", name)

    everything = (await site.get("/api/inbox", "operator")).json()
    assert [wait["kind"] for wait in everything["waits"]] == ["budget", "budget", "approval", "question"]
    first = (await site.get("/api/inbox?limit=1", "operator")).json()
    assert ([wait["request"] for wait in first["waits"]], first["more"]) == (["Look", "Request c"], True)


async def test_of_many_answers_at_once_on_temporal_one_is_taken(open_site, shop, script, client, serve, name):
    await serve(shop.agent(script(REFUND, "Paid.").model(), name))
    copies = [await open_site(name, client=client) for _ in range(2)]
    turn = (await copies[0].say("Refund", name))["turn_id"]

    def approve(cents):
        body = {"to": turn, "kind": "approve", "arguments": {"order": "42", "cents": cents}}
        return copies[cents % 2].post(f"/api/sessions/{name}/answers", body)

    responses = await asyncio.gather(*map(approve, range(4)))
    await copies[1].outcome(name)
    (winner,) = (cents for cents, response in enumerate(responses) if response.status_code == 200)
    assert shop.paid == [("42", winner)]
    assert [response.json().get("reason") for response in responses].count("stale") == 3


async def test_an_unknown_outcome_that_outlasts_a_cancel_can_still_be_resolved(open_site, shop, script):
    site = await open_site(shop.agent(script(call("ship", order="42")).model()))
    await site.say("Ship it")
    assert (await site.post("/api/sessions/s/cancel", {}, "customer")).json()["status"] == "cancelled"
    (wait,) = (await site.get("/api/sessions/s/conversation")).json()["waits"]

    body = {"to": wait["turn_id"], "kind": "executed", "result": "Parcel 9"}
    assert (await site.post("/api/sessions/s/answers", body, "customer")).status_code == 403
    assert (await site.post("/api/sessions/s/answers", body)).status_code == 200
    assert (await site.get("/api/inbox")).json()["waits"] == []
    assert (await site.client.conversation("s"))[1].calls[0].result == "Parcel 9"


@pytest.mark.parametrize(
    ("path", "content", "said"),
    [
        ("messages", "{", "Invalid JSON"),
        ("messages", "[" * 5000, "Invalid JSON"),
        ("messages", '{"text": " "}', "empty"),
        ("messages", r'{"text": "\ud800"}', "Invalid JSON"),
        ("messages", '{"text": "a", "images": ["/etc/hostname"]}', "images.0"),
        ("messages", '{"text": "a", "labels": {}}', "labels"),
        ("messages", '{"text": "a", "values": {}}', "values"),
        ("answers", '{"to": "x", "kind": "approve"}', "to"),
        ("answers", '{"to": "x", "kind": "expire"}', "kind"),
        ("grants", '{"more": {"steps": -1}, "why": "x"}', "steps"),
        ("grants", '{"more": {"mode": 1}, "why": "x"}', "can add only to"),
    ],
)
async def test_bad_input_is_refused_with_its_cause(open_site, shop, script, path, content, said):
    site = await open_site(shop.agent(script("Hello.").model()))
    await site.say("Hi")
    headers = {"authorization": "Bearer manager", "content-type": "Application/JSON; charset=utf-8"}
    response = await site.http.post(f"/api/sessions/s/{path}", content=content, headers=headers)
    assert response.status_code == 400 and said in response.json()["message"]
    as_form = headers | {"content-type": "text/plain"}
    assert (
        await site.http.post(f"/api/sessions/s/{path}", content=content, headers=as_form)
    ).status_code == 415


async def test_responses_fit_the_openapi_document(open_site, shop, script):
    site = await open_site(shop.agent(script(REFUND).model()))
    await site.say("Refund")
    document = (await site.get("/openapi.json")).json()
    for path in ("me", "sessions", "inbox", "sessions/{session}/conversation", "sessions/{session}/run"):
        described = document["paths"][f"/api/{path}"]["get"]["responses"]["200"]["content"][
            "application/json"
        ]
        schema = described["schema"] | {"components": document["components"]}
        jsonschema.validate((await site.get(f"/api/{path.format(session='s')}")).json(), schema)
        assert not jsonschema.Draft202012Validator(schema).is_valid({})


async def test_mounted_with_no_client_it_connects_by_itself(
    temporal, store, serve, shop, script, name, monkeypatch
):
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal.address)
    monkeypatch.setenv("JINGWEI_STORE", store)
    monkeypatch.setenv("JINGWEI_TOKEN", "letmein")
    await serve(shop.agent(script("Hello.").model(), name))
    app = create_app(name)
    host = Starlette(routes=[Mount("/help", app)], lifespan=app.router.lifespan_context)
    headers = {"authorization": "Bearer letmein"}
    async with (
        on_loopback(host) as url,
        httpx.AsyncClient(base_url=url, headers=headers, trust_env=False) as http,
    ):
        await http.post(f"/help/api/sessions/{name}/messages", json={"text": "Hi"}, timeout=60)
        events = events_of(await http.get(f"/help/api/sessions/{name}/events", timeout=60))
        assert events[-1]["report"]["text"] == "Hello."
        assert (await http.get("/help/openapi.json")).json()["servers"] == [{"url": "/help"}]
