import asyncio
import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from examples.documents import librarian, list_documents, open_document, search
from examples.refund_desk import Outcome, refund, refunds, shop
from examples.triage import triage
from jingwei.testing import answer, call, kill_worker_in, last_result, local, raw


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("SHOP_DB", "DOCUMENTS", "TICKETS"):
        monkeypatch.delenv(variable, raising=False)


def scripted(agent, model):
    return local(replace(agent, model=model.model()))


def paid():
    with shop() as db:
        return [tuple(row) for row in db.execute("SELECT order_id, cents FROM refunds")]


async def test_the_desk_pays_after_approval_and_verifies_the_claim(script):
    model = script(
        call("find_order", order_id="1001"),
        lambda request: call(refund, order_id="1001", cents=last_result(request)["refundable_cents"]),
        answer({"refunded_cents": 3500, "reply": "Sorry about the kettle."}),
    )
    async with scripted(refunds, model) as client:
        turn = await client.run("refunds", "Order 1001 arrived broken")
        assert (turn.pending.kind, paid()) == ("approval", [])
        turn = await client.approve(turn)
    assert turn.output == Outcome(refunded_cents=3500, reply="Sorry about the kettle.")
    assert (turn.business_verified, turn.evidence, paid()) == (True, "receipts [1]", [("1001", 3500)])


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (answer({"refunded_cents": 3500, "reply": "Refunded!"}), "completion_rejected"),
        (call(refund, order_id="1001", cents=3501), "denied"),
        (call(refund, order_id="' OR '1'='1", cents=1), "denied"),
    ],
)
async def test_the_desk_stops_a_false_claim_and_a_refund_that_is_not_owed(script, step, reason):
    async with scripted(refunds, script(step)) as client:
        turn = await client.run("refunds", "Refund me")
    assert (turn.stop_reason, turn.text, paid()) == (reason, None, [])


async def test_the_desk_pays_once_whether_its_worker_dies_before_or_after_paying(script):
    async def crash(when, order):
        model = script(
            call(refund, order_id=order, cents=500), answer({"refunded_cents": 500, "reply": "Ok"})
        )
        desk = "examples.refund_desk:refunds"
        async with kill_worker_in(refund, agent=desk, when=when, model=model) as client:
            turn = await client.approve(await client.run("refunds", "Refund me"))
            if turn.pending:  # Only on Linux can the runtime tell that the worker's process is gone.
                assert (when, sys.platform != "linux") == ("before", True)
                turn = await client.resolve(turn, not_executed=True)
        return turn.business_verified, turn.usage.tool_calls

    assert await asyncio.gather(crash("before", "1001"), crash("after", "1002")) == [(True, 2), (True, 1)]
    assert sorted(paid()) == [("1001", 500), ("1002", 500)]


async def test_the_librarian_pages_to_a_fact_deep_in_a_long_document(script):
    Path("docs").mkdir()
    Path("docs/手册.MD").write_bytes(("填充的文字。\r\n" * 9000 + "The boiler code is\r\n4711\r\n").encode())

    def page(request):
        (found,) = last_result(model.requests[1])
        return call("read_result", reference=last_result(request)["reference"], offset=found["offset"])

    model = script(
        call(search, words="Boiler code"),
        lambda request: call(open_document, name=last_result(request)[0]["document"]),
        page,
        lambda request: last_result(request).splitlines()[1],
    )
    async with scripted(librarian, model) as client:
        turn = await client.run("librarian", "What is the boiler code?")
    assert turn.text == "4711"
    assert "4711" not in json.dumps(model.requests[2]["messages"])


def test_the_librarian_reads_nothing_outside_its_folder(tmp_path):
    for name in ("outside.txt", "docs-private/a.txt", "docs/.hidden/a.txt", "docs/key.pem", "docs/a/in.txt"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("public" if name.endswith("in.txt") else "private")
    Path("docs/link.txt").symlink_to(tmp_path / "outside.txt")
    Path("docs/linked").symlink_to(tmp_path / "docs-private")

    assert (list_documents(), open_document("a/in.txt"), search("private")) == (["a/in.txt"], "public", [])
    for name in (
        "../outside.txt",
        str(tmp_path / "outside.txt"),
        "link.txt",
        "linked/a.txt",
        "key.pem",
        "\0",
    ):
        assert open_document(name).startswith("There is no such document")


@pytest.mark.parametrize("kind", ["bug", "billing"])
async def test_triage_files_one_ticket_and_asks_for_a_version_only_of_a_bug(
    script, client, serve, name, kind
):
    model = script(raw(json.dumps({"kind": kind, "title": "Export"})), "We have logged it.")
    await serve(replace(triage, name=name, model=model.model(json_schema=True)))
    turn = await client.run(name, "Export fails")
    if kind == "bug":
        turn = await client.reply(turn, "2.1")

    (ticket,) = Path("tickets").iterdir()
    body = "Export fails" + ("\n\nVersion: 2.1" if kind == "bug" else "")
    assert json.loads(ticket.read_text()) == {"kind": kind, "title": "Export", "body": body}
    assert (turn.output.ticket, turn.output.reply, turn.usage.steps) == (ticket.stem, "We have logged it.", 2)
