"""Every Python block in the manual is a program, and runs here. Only the model is scripted."""

import asyncio
import json
import multiprocessing
import os
import re
import runpy
import sys
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from temporalio.service import ServiceClient

from jingwei import Agent, MCPServer
from jingwei.models.address import Address
from jingwei.testing import ScriptedModel, answer, call, local, raw

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PRESET_PORTS = (11434, 8080, 8000)
SAMPLES = {"string": "2030-01-31", "integer": 1, "number": 1, "boolean": True, "array": [], "null": None}

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["pytest", "markdown_it", "jingwei.testing", "jingwei.workers.embedded"])


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks():
    for page in PAGES:
        fences = (token for token in tokens(page) if token.info.split()[:1] in (["python"], ["py"]))
        for number, fence in enumerate(fences, 1):
            yield pytest.param(fence.content, id=f"{page.stem}-{number}")


def sample(schema, root):
    """A value that fits the plain schemas of the manual."""
    if "$ref" in schema:
        return sample(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "anyOf" in schema:
        return sample(schema["anyOf"][0], root)
    if "const" in schema or "enum" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    if schema.get("type", "object") == "object":
        return {name: sample(schema["properties"][name], root) for name in schema.get("required", ())}
    return SAMPLES[schema["type"]]


def eager_model(request):
    """Call each tool on offer once, in order, and then answer."""
    final, tools = answer("Done."), {}
    schema = request.get("response_format", {}).get("json_schema", {}).get("schema")
    for function in (tool["function"] for tool in request.get("tools", ())):
        tools[function["name"]] = sample(function["parameters"], function["parameters"])
    if "final_answer" in tools:
        final = answer(tools.pop("final_answer"))
    if schema and "anyOf" in schema:
        actions = [sample(branch, schema) for branch in schema["anyOf"]]
        tools = {action["name"]: action["arguments"] for action in actions if "name" in action}
        final = next((answer(action["output"]) for action in actions if "output" in action), final)
    elif not tools:
        final = raw(json.dumps(sample(schema, schema)) if schema else "Done.")
    if "(unsourced" in str(request["messages"][-1]):  # it has only samples to give
        tools = {}
    said = json.dumps([message for message in request["messages"] if message["role"] == "assistant"])
    calls = (call(name, **given) for name, given in tools.items() if name not in said and name != "ask_user")
    return replace(next(calls, final), usage=None)


def redirect_models(url):
    """Whatever server a block names, other than a script of its own, it gets ours."""
    parse = Address.parse

    def ours(given, *rest):
        own = urlsplit(given).hostname == "127.0.0.1" and urlsplit(given).port not in PRESET_PORTS
        return parse(given if own else url, *rest)

    Address.parse = ours


def refuse_default_temporal():
    connect = ServiceClient.connect

    async def checked(config):
        assert not config.target_host.endswith(":7233"), "That may be a real server. Use TEMPORAL_ADDRESS."
        return await connect(config)

    ServiceClient.connect = staticmethod(checked)


async def try_out(agent):
    async with local(agent) as client:
        turn = await client.run(agent, "Hello")
        while turn.pending and turn.pending.kind == "approval":
            turn = await client.approve(turn)
    assert turn.status in ("completed", "waiting"), turn.message


def run_block(program, environment):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(program.parent)
    with open("output.log", "wb") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    Path("input.txt").write_text("y\n" * 8)
    redirect_models(environment["MODEL_URL"])
    refuse_default_temporal()
    sys.path.insert(0, str(program.parent))
    with open("input.txt") as sys.stdin:
        defined = runpy.run_path(str(program), run_name="__main__")
    if "asyncio.run" not in program.read_text(encoding="utf-8"):  # an APP, which only defines agents
        for agent in (value for value in defined.values() if isinstance(value, Agent)):
            if not any(isinstance(tool, MCPServer) for tool in agent.tools):
                asyncio.run(try_out(agent))


@pytest.mark.parametrize("source", list(blocks()))
def test_a_block_runs_as_a_program_in_an_empty_folder(source, temporal, tmp_path):
    program = tmp_path / "app.py"
    program.write_text(source, encoding="utf-8")
    with ScriptedModel(eager_model) as model:
        settings = {"MODEL_URL": model.url, "TEMPORAL_ADDRESS": temporal.address, "OPENAI_API_KEY": "unused"}
        process = FORKS.Process(target=run_block, args=(program, os.environ | settings))
        process.start()
        process.join(150)
        process.kill()
    output = (tmp_path / "output.log").read_text(encoding="utf-8")
    assert process.exitcode == 0, output
    if "turn.text or turn.message" in source and "ScriptedModel" not in source:
        assert "Done." in output


def anchors(page):
    parsed = tokens(page)
    titles = (parsed[at + 1].content for at, token in enumerate(parsed) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    targets = (urlsplit(child.attrs.get("href") or child.attrs.get("src") or "") for child in inline)
    for target in targets:
        if not target.scheme and (target.path or target.fragment):
            yield (page.parent / unquote(target.path) if target.path else page), unquote(target.fragment)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_relative_links_lead_to_a_file_and_a_heading(page):
    broken = [
        f"{os.path.relpath(path, ROOT)}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and path.suffix == ".md" and anchor not in anchors(path))
    ]
    assert not broken


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links(PAGES[0])}


def test_each_test_that_the_guarantees_cite_exists():
    cited = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/guarantees.md").read_text(encoding="utf-8")))
    sources = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    assert cited and cited - set(re.findall(r"def (test_\w+)", sources)) == set()
