"""A refund desk on a SQLite database: an approval, a guard, a reconcile hook and a completion check.

    jingwei chat refunds --app examples/refund_desk.py
    > The kettle in order 1001 arrived broken. Please refund it.

MODEL and MODEL_URL choose the Ollama model. SHOP_DB is the database, made with three orders at first use.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated, Any

from pydantic import BaseModel, Field

from jingwei import Agent, Budget, Claim, Executed, Model, NotExecuted, Rejected, ToolContext, Verified, tool

SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, item TEXT NOT NULL, cents INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS refunds (
    id INTEGER PRIMARY KEY, order_id TEXT NOT NULL, cents INTEGER NOT NULL, task_id TEXT, call_key TEXT
);
INSERT OR IGNORE INTO orders VALUES ('1001', 'kettle', 3500), ('1002', 'teapot', 1800), ('1003', 'tea', 650);
"""
ORDER = """
SELECT item, cents AS paid_cents,
       cents - (SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = orders.id) AS refundable_cents
FROM orders WHERE id = ?
"""


@contextmanager
def shop() -> Iterator[sqlite3.Connection]:
    """One transaction. It takes the write lock at once, so a balance cannot change after it is read."""
    with closing(sqlite3.connect(os.environ.get("SHOP_DB", "shop.db"))) as db, db:
        db.row_factory = sqlite3.Row
        db.executescript(SCHEMA)
        db.execute("BEGIN IMMEDIATE")
        yield db


@tool(effect="read_only")
def find_order(order_id: str) -> dict[str, Any]:
    """Look up an order and how much of it can still be refunded."""
    with shop() as db:
        order = db.execute(ORDER, [order_id]).fetchone()
    return dict(order) if order else {"error": "There is no such order."}


def objection(db: sqlite3.Connection, order_id: str, cents: int) -> str | None:
    order = db.execute(ORDER, [order_id]).fetchone()
    if order is None:
        return "There is no such order."
    left = order["refundable_cents"]
    return f"Only {left} cents can be refunded." if cents > left else None


def within_balance(arguments: dict[str, Any]) -> str | None:
    """The guard: nobody is asked to approve a refund that cannot be paid."""
    with shop() as db:
        return objection(db, **arguments)


def find_receipt(arguments: dict[str, Any], context: ToolContext) -> Executed | NotExecuted:
    """The reconcile hook: after a crash inside `refund`, the database knows whether it paid."""
    with shop() as db:
        row = db.execute("SELECT id, cents FROM refunds WHERE call_key = ?", [context.call_key]).fetchone()
    return Executed({"receipt": row["id"], "refunded_cents": row["cents"]}) if row else NotExecuted()


@tool(approval=True, guards=[within_balance], reconcile=find_receipt)
def refund(order_id: str, cents: Annotated[int, Field(gt=0)], context: ToolContext) -> dict[str, Any]:
    """Pay money back on an order."""
    with shop() as db:
        if problem := objection(db, order_id, cents):  # Another Session may have paid since the guard ran.
            return {"error": problem}
        paid = db.execute(
            "INSERT INTO refunds VALUES (NULL, ?, ?, ?, ?)",
            [order_id, cents, context.task_id, context.call_key],
        )
    return {"receipt": paid.lastrowid, "refunded_cents": cents}


class Outcome(BaseModel):
    refunded_cents: int = Field(description="Paid back for this request. 0 if nothing was.")
    reply: str = Field(description="One sentence for the customer.")


def matches_the_books(claim: Claim) -> Verified | Rejected:
    """The completion check: the model may claim only what the database shows."""
    with shop() as db:
        rows = db.execute("SELECT id, cents FROM refunds WHERE task_id = ?", [claim.task_id]).fetchall()
    paid, claimed = sum(row["cents"] for row in rows), claim.output["refunded_cents"]
    if paid != claimed:
        return Rejected(f"It claims {claimed} cents, and the books show {paid}.")
    return Verified(f"receipts {[row['id'] for row in rows]}")


refunds = Agent(
    "refunds",
    model=Model.ollama(os.environ.get("MODEL", "qwen3:1.7b"), base_url=os.environ.get("MODEL_URL")),
    instructions="You work at a shop's refund desk. Look the order up first, then refund what is owed.",
    tools=[find_order, refund],
    output=Outcome,
    completion_check=matches_the_books,
    budget=Budget(steps=16, tool_calls=6),
)
