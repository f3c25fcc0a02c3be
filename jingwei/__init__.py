"""Bounded, durable agents for small and local language models, on Temporal."""

from importlib import import_module
from typing import TYPE_CHECKING

# Each name is imported when it is first used, so that the command line starts quickly.
_HOMES = {
    "client.client": ("Client",),
    "client.connect": ("connect",),
    "client.events": ("Event",),
    "client.handle": ("TurnHandle",),
    "core.budget": ("Budget", "Usage"),
    "core.errors": (
        "ConfigError",
        "JingweiError",
        "NoWorker",
        "OutcomeUnknown",
        "Refused",
        "SessionBusy",
        "SessionWaiting",
        "ToolError",
        "Unavailable",
    ),
    "core.images": ("Image",),
    "core.report": ("Pending", "TurnReport"),
    "core.turn": ("Turn",),
    "host.agent": ("Agent", "read_result"),
    "host.hooks": ("Claim", "Executed", "NotExecuted", "Rejected", "StepContext", "Verified", "Waiting"),
    "host.mcp": ("MCPServer",),
    "host.sources": ("From",),
    "host.tools": ("Tool", "ToolContext", "tool"),
    "host.unsure": ("when_unsure",),
    "journal.reading.audit": ("AuditEntry",),
    "journal.reading.inbox": ("InboxItem",),
    "journal.reading.sessions": ("SessionSummary",),
    "journal.reading.spending": ("UsageRow",),
    "journal.reading.transcript": ("CallView", "Entry", "StepView"),
    "models.model": ("Model",),
    "models.prices": ("Prices",),
    "workers.embedded": ("embedded",),
    "workers.worker": ("Pool", "Worker"),
}

__all__ = [
    "Agent",
    "AuditEntry",
    "Budget",
    "CallView",
    "Claim",
    "Client",
    "ConfigError",
    "Entry",
    "Event",
    "Executed",
    "From",
    "Image",
    "InboxItem",
    "JingweiError",
    "MCPServer",
    "Model",
    "NoWorker",
    "NotExecuted",
    "OutcomeUnknown",
    "Pending",
    "Pool",
    "Prices",
    "Refused",
    "Rejected",
    "SessionBusy",
    "SessionSummary",
    "SessionWaiting",
    "StepContext",
    "StepView",
    "Tool",
    "ToolContext",
    "ToolError",
    "Turn",
    "TurnHandle",
    "TurnReport",
    "Unavailable",
    "Usage",
    "UsageRow",
    "Verified",
    "Waiting",
    "Worker",
    "connect",
    "embedded",
    "read_result",
    "tool",
    "when_unsure",
]

if TYPE_CHECKING:
    from jingwei import sync as sync
    from jingwei.client.client import Client
    from jingwei.client.connect import connect
    from jingwei.client.events import Event
    from jingwei.client.handle import TurnHandle
    from jingwei.core.budget import Budget, Usage
    from jingwei.core.errors import (
        ConfigError,
        JingweiError,
        NoWorker,
        OutcomeUnknown,
        Refused,
        SessionBusy,
        SessionWaiting,
        ToolError,
        Unavailable,
    )
    from jingwei.core.images import Image
    from jingwei.core.report import Pending, TurnReport
    from jingwei.core.turn import Turn
    from jingwei.host.agent import Agent, read_result
    from jingwei.host.hooks import Claim, Executed, NotExecuted, Rejected, StepContext, Verified, Waiting
    from jingwei.host.mcp import MCPServer
    from jingwei.host.sources import From
    from jingwei.host.tools import Tool, ToolContext, tool
    from jingwei.host.unsure import when_unsure
    from jingwei.journal.reading.audit import AuditEntry
    from jingwei.journal.reading.inbox import InboxItem
    from jingwei.journal.reading.sessions import SessionSummary
    from jingwei.journal.reading.spending import UsageRow
    from jingwei.journal.reading.transcript import CallView, Entry, StepView
    from jingwei.models.model import Model
    from jingwei.models.prices import Prices
    from jingwei.workers.embedded import embedded
    from jingwei.workers.worker import Pool, Worker
else:

    def __getattr__(name: str) -> object:
        if name == "sync":
            return import_module("jingwei.sync")
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"jingwei.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'jingwei' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
