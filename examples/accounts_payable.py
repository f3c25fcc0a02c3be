"""Accounts payable for two companies, from code that is not async: labels, an inbox, reminders and costs.

    python examples/accounts_payable.py

Each function after the agent is what one view of a web application would do. MODEL and MODEL_URL choose
the Ollama model. REMIND_EVERY is in seconds. The books are kept in memory, and the prices are made up.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from typing import Annotated, Any

from pydantic import Field

import jingwei
from jingwei import Agent, InboxItem, Model, Prices, ToolContext, ToolError, TurnReport, Waiting, tool
from jingwei.sync import Client

INVOICES = {
    "acme": {"A-17": {"supplier": "Bolt & Nut", "cents": 125_000}},
    "精卫": {"J-4": {"supplier": "东海石料", "cents": 98_000}},
}
payments: list[tuple[str, str, int, str | None]] = []
chat: dict[str, str] = {}
"""Stands for a team's chat: each message, by the key that it was posted under."""

_link_is_up = {tenant: cycle([False, True]) for tenant in INVOICES}


def invoice_of(context: ToolContext, number: str) -> dict[str, Any]:
    """The tenant comes from the application, never from the model, so no prompt can reach another's books."""
    invoices = INVOICES[context.values["tenant"]]
    if number not in invoices:
        raise ToolError("There is no such invoice.")
    return invoices[number]


@tool(effect="read_only", retry_on=ConnectionError)
def find_invoice(number: str, context: ToolContext) -> dict[str, Any]:
    """Look up an invoice's supplier and amount."""
    if not next(_link_is_up[context.values["tenant"]]):
        raise ConnectionError("The accounting system drops every other request.")
    return invoice_of(context, number)


@tool(approval=True)
def pay_invoice(number: str, cents: Annotated[int, Field(gt=0)], context: ToolContext) -> str:
    """Pay an invoice."""
    supplier = invoice_of(context, number)["supplier"]
    payments.append((context.values["tenant"], number, cents, context.approved_by))
    return f"Paid {cents} cents to {supplier}."


def post_to_chat(waiting: Waiting) -> None:
    """It may run twice for one occasion, and the key keeps that from becoming two messages."""
    opening = "Still waiting" if waiting.reminder else "Please approve"
    chat.setdefault(waiting.key, f"#{waiting.labels['tenant']} {opening}: {waiting.pending.arguments}")


payables = Agent(
    "payables",
    model=Model.ollama(
        os.environ.get("MODEL", "qwen3:1.7b"),
        base_url=os.environ.get("MODEL_URL"),
        prices=Prices(input=0.1, output=0.4),
    ),
    instructions="You pay suppliers. Look the invoice up, then pay its amount, then say what was paid.",
    tools=[find_invoice, pay_invoice],
    can_ask=False,
    on_wait=post_to_chat,
    remind_every=float(os.environ.get("REMIND_EVERY", 4 * 3600)),
)


def submit(client: Client, tenant: str, number: str) -> TurnReport:
    """A form that is sent twice has the same request ID, so it opens one Task."""
    whose = {"tenant": tenant}
    return client.run(
        payables, f"Pay invoice {number}.", request_id=f"{tenant}/{number}", labels=whose, values=whose
    )


def approvals(client: Client, tenant: str) -> list[InboxItem]:
    return list(client.inbox(labels={"tenant": tenant}, kind="approval"))


def approve(client: Client, tenant: str, turn_id: str, by: str, cents: int | None = None) -> TurnReport:
    """`turn_id` comes from the browser, so it is looked for in this tenant's own inbox."""
    for item in approvals(client, tenant):
        if item.turn_id == turn_id:
            edited = None if cents is None else {**(item.arguments or {}), "cents": cents}
            return client.approve(item, arguments=edited, by=by)
    raise LookupError("No such payment waits for approval.")


def costs(client: Client) -> dict[str, float]:
    return {row.group["label:tenant"]: row.usage.cost for row in client.usage(by="label:tenant")}


def main() -> None:
    with jingwei.sync.embedded(payables) as client, ThreadPoolExecutor() as threads:
        requests = [
            threads.submit(submit, client, tenant, number)
            for tenant in INVOICES
            for number in INVOICES[tenant]
        ]
        for request in requests:
            if not (turn := request.result()).pending:
                print(turn.text or turn.message)
        for tenant in INVOICES:
            for item in approvals(client, tenant):
                cents = input(
                    f"{tenant}: pay {item.arguments}? Press Enter, or type another number of cents: "
                )
                turn = approve(
                    client, tenant, item.turn_id, "terminal", int(cents) if cents.strip() else None
                )
                print(turn.text or turn.message)
        for entry in client.audit():
            print(entry.labels["tenant"], entry.action, entry.arguments, "by", entry.by)
        print(*chat.values(), sep="\n")
        for tenant, cost in costs(client).items():
            print(f"{tenant} cost {cost:.6f}")


if __name__ == "__main__":
    main()
