"""A sample application with two pools. Put your own agents in its place."""

import os

from jingwei import Agent, Model, ToolContext, tool

ORDERS = {"42": {"item": "kettle", "cents": 2500}}


@tool(effect="read_only", pool="search")
def find_order(order_id: str) -> dict[str, object]:
    """Look up an order."""
    return {"order_id": order_id, **ORDERS.get(order_id, {"error": "no such order"})}


@tool(approval=True, pool="payments", timeout=30)
def refund(order_id: str, cents: int, context: ToolContext) -> str:
    """Refund an order."""
    return f"Refunded {cents} cents on order {order_id}, reference {context.call_key}."


# Only the Turn worker is given these variables. A pool worker never calls the model.
model = Model(
    os.environ.get("MODEL_NAME", "default"),
    base_url=os.environ.get("MODEL_URL", "http://127.0.0.1:8080/v1"),
    api_key=os.environ.get("MODEL_API_KEY") or None,
    json_schema=True,
)
support = Agent(
    "support", model=model, instructions="Help customers with their orders.", tools=[find_order, refund]
)
