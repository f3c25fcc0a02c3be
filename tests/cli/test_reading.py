import asyncio
import csv
import io
import json
from datetime import UTC, datetime

import pytest

from jingwei import connect

FORMULAS = ["=cmd|' /C calc'!A0", "+1", "-1", "@SUM(A1)", "\t=1", " \n=1", "＝1"]
ESCAPES = "\x1b[2J\u202e\rgone"


def table(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_the_inbox_holds_every_kind_oldest_first_and_filters(cli, desk, name):
    ours = ("--label", f"test={name}")
    for number, (agent, message, tenant) in enumerate(
        [
            (desk, f"ask Which?{ESCAPES}", "甲"),
            (desk, "hello", "甲"),
            (desk, f"refund {'long ' * 100}end", "乙"),
            (f"{desk}-poor", "values", "甲"),
            (desk, "lose", "乙"),
        ]
    ):
        cli("run", agent, message, "--session", f"{name}{number}", *ours, "--label", f"tenant={tenant}")

    def kinds(*filters):
        return [item["kind"] for item in cli.json("inbox", *ours, *filters)]

    assert kinds() == ["question", "approval", "budget", "review"]
    assert kinds("--label", "tenant=乙") == ["approval", "review"]
    assert kinds("--kind", "Review", "--kind", "question") == ["question", "review"]
    assert kinds("--tool", "refund") == ["approval"]
    assert kinds("--agent", f"{desk}-poor") == ["budget"]
    _, question, approval, _, _ = cli("inbox", *ours).stdout.splitlines()
    assert question.endswith(r"Which?\x1b[2J\u202e\rgone") and approval.endswith(f'{"long " * 100}end"}}')

    listed = cli.json("list", *ours, "--label", "tenant=乙")
    assert [row["session_id"] for row in listed] == [f"{name}4", f"{name}2"]
    cut = cli("list", *ours, "--limit", "4", "--json")
    assert len(json.loads(cut.stdout)) == 4 and "latest 4" in cut.stderr
    assert cli("list", *ours, "--limit", "5").stderr == ""


@pytest.mark.slow
def test_more_than_a_hundred_waits_are_all_listed(cli, desk, name):
    async def open_many():
        settings = cli.settings
        async with await connect(settings["TEMPORAL_ADDRESS"], store=settings["JINGWEI_STORE"]) as client:
            for _ in range(105):
                await client.run(desk, "ask Which?", labels={"test": name})

    asyncio.run(open_many())
    ours = ("--label", f"test={name}")
    assert len(cli.json("inbox", *ours)) == len(cli.json("list", "--waiting", *ours)) == 105
    assert "latest 100" in cli("list", *ours).stderr


def test_a_conversation_has_each_message_and_each_call_as_it_ran(cli, desk, name):
    cli("run", desk, f"two\nlines{ESCAPES}", "--session", name)
    cli("run", desk, "refund all", "--session", name)
    cli("approve", name, "--arguments", '{"note": "half"}')
    entries = cli.json("conversation", name)
    assert [entry["kind"] for entry in entries] == ["request", "answer", "request", "step", "answer"]
    assert entries[0]["text"] == f"two\nlines{ESCAPES}"
    lines = cli("conversation", name).stdout.splitlines()
    assert lines[1].split()[2:] == ["request", "two"] and lines[2].split() == [r"lines\x1b[2J\u202e\rgone"]
    assert lines[6].endswith('call (edited)  refund {"note": "half"}') and lines[7].endswith("paid half")
    assert cli.json("conversation", "nobody", status=1)["reason"] == "unknown_session"


def test_the_audit_says_who_decided_what_in_each_format(cli, desk, name, dead_address):
    cli("run", desk, "refund all", "--session", name, "--label", f"test={name}")
    cli("grant", name, "--cost", "0.5", "--steps", "2", "--why", "busy day", "--by", "wu")
    cli("approve", name, "--arguments", '{"note": "half"}', "--by", "li")
    cli("run", desk, "refund more", "--session", name)
    cli("cancel", name, "--by", "zhao")

    offline, ours = cli.but(TEMPORAL_ADDRESS=dead_address), ("audit", "--label", f"test={name}")
    decided = [("granted", "wu"), ("edited", "li"), ("cancelled", "zhao")]
    rows = table(offline(*ours, "--csv").stdout)
    for found in (offline.json(*ours), rows, offline.json(*ours, "--since", "1h", "--agent", desk)):
        assert [(one["action"], one["by"]) for one in found] == decided
    assert (rows[1]["arguments"], rows[1]["proposed"]) == ('{"note": "half"}', '{"note": "all"}')
    _, grant, edit, _ = offline(*ours).stdout.splitlines()
    assert grant.endswith('steps +2, cost +0.5, "busy day"')
    assert edit.endswith('refund {"note": "half"}, in place of {"note": "all"}')

    # A time with no zone is in UTC, wherever the command runs.
    edited_at = datetime.fromtimestamp(offline.json(*ours)[1]["at"] - 0.001, UTC).replace(tzinfo=None)
    _, before, _ = offline.but(TZ="CST-8").spawn(*ours, "--until", str(edited_at), "--json")
    assert [one["action"] for one in json.loads(before)] == ["granted"]
    assert offline.json("audit", "--session", "nobody", status=1)["reason"] == "unknown_session"


def test_text_in_csv_is_neither_a_formula_nor_an_escape(cli, desk, name):
    cli("run", desk, "refund all", "--session", name, "--label", f"{name}==1+1")
    plain = ['他说 "a,b"\nc', "a=b"]
    for text in (*FORMULAS, *plain, ESCAPES):
        cli("grant", name, "--steps=1", f"--why={text}", f"--by={text}")
    expected = [*(f"'{text}" for text in FORMULAS), *plain, r"\x1b[2J\u202e\rgone"]
    rows = table(cli("audit", "--session", name, "--csv").stdout)
    assert [row["text"] for row in rows] == [row["by"] for row in rows] == expected
    shown = cli("audit", "--session", name).stdout
    assert len(shown.splitlines()) == 1 + len(expected) and not set(shown) & set("\x1b\u202e\r")
    usage = table(cli("usage", "--by", f"label:{name}", "--csv").stdout)
    assert usage[-1][f"label:{name}"] == "'=1+1"


def test_usage_adds_up_to_the_reports_by_label_agent_model_and_day(cli, desk, name):
    ours, costs = ("--label", f"test={name}"), {"a": 0, "b": 0}
    for tenant in "aba":
        costs[tenant] += cli.json("run", desk, "hello", *ours, "--label", f"Tenant={tenant}")["usage"]["cost"]
    assert costs["a"] > costs["b"] > 0

    by_tenant = ("usage", *ours, "--by", "Label:Tenant")
    rows = table(cli(*by_tenant, "--csv").stdout)
    assert {row["label:Tenant"]: float(row["cost"]) for row in rows} == pytest.approx(costs)
    lines = [line.split() for line in cli(*by_tenant).stdout.splitlines()[1:]]
    assert [(line[0], line[1], line[-1]) for line in lines] == [
        ("a", "2", f"{costs['a']:.6f}"),
        ("b", "1", f"{costs['b']:.6f}"),
    ]
    grouped = cli.json("usage", *ours, "--by", "agent,model", "--by", "day")
    assert sum(row["usage"]["cost"] for row in grouped) == pytest.approx(sum(costs.values()))
    assert [list(row["group"]) for row in grouped[:1]] == [["agent", "model", "day"]]
    for elsewhere in (("--until", "2020-01-01"), ("--model", "other"), ("--agent", "other")):
        assert cli.json(*by_tenant, *elsewhere) == []
    assert "label:NAME" in cli.json("usage", "--by", "tenant", status=1)["message"]
