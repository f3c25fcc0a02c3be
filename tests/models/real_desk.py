"""The getting-started agent, on the real model at MODEL_URL. A worker process imports it."""

import os
from pathlib import Path

from jingwei import Agent, Budget, Model, tool

_URL = os.environ.get("MODEL_URL", "http://127.0.0.1:9")
_PATIENT = {"base_url": _URL, "context_window": 4096, "timeout": 1800}


@tool(effect="read_only")
def find_order(order_id: str) -> dict:
    """Look up an order."""
    return {"42": {"item": "kettle", "cents": 3500}}.get(order_id, {"error": "There is no such order."})


@tool(approval=True)
def refund(order_id: str, cents: int) -> str:
    """Refund an order."""
    with Path(os.environ["REFUNDS"]).open("a") as refunds:
        print(order_id, cents, file=refunds)
    return f"Refunded {cents} cents on order {order_id}."


def support(model):
    instructions = "Help customers with their orders. Look an order up before you refund it."
    budget = Budget(active_seconds=3600)
    return Agent("support", model=model, instructions=instructions, tools=[find_order, refund], budget=budget)


chat = support(Model.llamacpp(native_tools=True, **_PATIENT))
anthropic = support(Model.anthropic("smollm3", api_key="none", **_PATIENT))
responses = support(Model.openai("smollm3", api="responses", api_key="none", **_PATIENT))
