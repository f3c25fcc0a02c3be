"""Checking the set-up: Temporal, the journal, the workers and a model."""

import os
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

import click

from jingwei.cli.command import command
from jingwei.core.errors import JingweiError, Refused

if TYPE_CHECKING:
    from jingwei.cli.terminal import Terminal

Finding = dict[str, Any]

_TEMPORAL_SECONDS = 10


@command("doctor")
@click.option(
    "--model-url", metavar="URL", help="A Chat Completions server to try. Its key is MODEL_API_KEY."
)
@click.option("--model", "name", metavar="NAME", help="Its model. Default: the first that it lists.")
@click.option("--quick", is_flag=True, help="Skip the trial of both protocols, which takes 24 requests.")
async def doctor(terminal: "Terminal", model_url: str | None, name: str | None, quick: bool) -> int:
    """Check Temporal, the journal and a model.

    For a model, it finds which constraints work and which window is served and which protocol
    picks the right action more often, and prints the line to use.
    """
    if name and not model_url:
        raise click.UsageError("Say where that model is served, with --model-url.")
    found = {
        "temporal": await _check(terminal, "Temporal", _temporal()),
        "journal": await _check(terminal, "Journal", _journal()),
        "model": await _check(terminal, "Model", _model(model_url, name, quick)),
    }
    healthy = all(finding["status"] != "failed" for finding in found.values())
    if terminal.as_json:
        terminal.json({"ok": healthy, **found})
    elif line := found["model"].get("line"):
        terminal.line()
        terminal.line(line, "bold")
    return int(not healthy)


async def _check(terminal: "Terminal", title: str, check: Awaitable[Finding]) -> Finding:
    try:
        finding = {"status": "ok", **await check}
    except JingweiError as error:
        finding = {"status": "failed", "message": str(error)}
    if not terminal.as_json:
        style = {"ok": "green", "failed": "red"}.get(finding["status"], "dim")
        terminal.line(f"{title:<9} {finding['status']:<8} {finding['message']}", style)
        for note in finding.get("notes", ()):
            terminal.line(f"{'':<18} {note}", "dim")
    return finding


async def _temporal() -> Finding:
    from datetime import timedelta

    from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
    from temporalio.service import RPCError

    from jingwei.client.connect import connect_temporal
    from jingwei.client.temporal import unreachable

    temporal = await connect_temporal()
    address, namespace = temporal.service_client.config.target_host, temporal.namespace
    try:
        await temporal.workflow_service.describe_namespace(
            DescribeNamespaceRequest(namespace=namespace), timeout=timedelta(seconds=_TEMPORAL_SECONDS)
        )
    except RPCError as error:
        raise unreachable(address, error.message.rstrip(".")) from None
    return {"message": f"{address}, namespace {namespace}", "address": address, "namespace": namespace}


async def _journal() -> Finding:
    from jingwei.cli.journals import existing_journal
    from jingwei.core import names

    try:
        async with existing_journal() as journal:
            queues = sorted(map(names.agent_of, await journal.served_queues()))
    except Refused as refusal:
        if refusal.reason != "no_journal":
            raise
        return {"status": "skipped", "message": str(refusal)}
    workers = f"Workers serve: {', '.join(queues)}." if queues else "No worker is running."
    return {"message": journal.database.place, "served": queues, "notes": [workers]}


async def _model(url: str | None, name: str | None, quick: bool) -> Finding:
    if url is None:
        return {
            "status": "skipped",
            "message": "Give --model-url, such as http://127.0.0.1:11434 for Ollama.",
        }
    from jingwei.models.probe import probe
    from jingwei.models.trial import CASES

    found = await probe(url, name, os.environ.get("MODEL_API_KEY"), compare=not quick)
    usable = found.json_schema or found.native_tools
    notes = [
        *(f"{kind}: works" for kind in ("json_schema", "native_tools", "stream") if getattr(found, kind)),
        *found.notes,
        *(
            f"{protocol} protocol: {right} of {len(CASES)} actions right"
            for protocol, right in found.trial.items()
        ),
        *([f"recommended: the {found.protocol} protocol"] if found.trial else ()),
        f"window: {found.window} tokens"
        if found.window
        else "window: not told. Set context_window yourself.",
        *(() if usable else ["An agent needs json_schema or native_tools. Try another model or server."]),
    ]
    status, message = "ok" if usable else "failed", f"{found.name} at {found.base_url}"
    return {**found.model_dump(mode="json"), "status": status, "message": message, "notes": notes}
