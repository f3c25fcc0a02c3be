import gc
import inspect
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

import jingwei
from jingwei import Agent, ConfigError, Refused, Unavailable, sync, tool
from jingwei.testing import answer, call


class City(BaseModel):
    name: str


class Gate:
    """A tool that stays running until the test opens it."""

    def __init__(self):
        self.entered, self.opened = threading.Event(), threading.Event()

        @tool(effect="read_only")
        def pass_gate() -> str:
            self.entered.set()
            self.opened.wait(20)
            return "through"

        self.tool = pass_gate


def methods(kind):
    return {name: value for name, value in inspect.getmembers(kind, callable) if not name.startswith("_")}


@pytest.mark.parametrize("name", ["Client", "TurnHandle"])
def test_every_async_method_has_a_synchronous_twin_with_the_same_arguments(name):
    theirs, ours = methods(getattr(jingwei, name)), methods(getattr(sync, name))
    assert ours.keys() == theirs.keys()
    for method in theirs:
        assert inspect.signature(ours[method]).parameters == inspect.signature(theirs[method]).parameters
        assert not inspect.iscoroutinefunction(ours[method])


def test_a_task_is_run_watched_read_and_approved_without_await(script):
    paid = []

    @tool(approval=True)
    def pay(cents: int) -> str:
        paid.append(cents)
        return "paid"

    agent = Agent(
        "desk", model=script(call(pay, cents=5), answer({"name": "Oslo"})).model(), tools=[pay], output=City
    )
    with sync.local(agent) as client:
        handle = client.start(agent, "Pay.", session="s")
        assert [event.kind for event in handle.watch()][-1] == "ended"
        assert [item.session_id for item in client.inbox()] == ["s"]
        assert client.approve(handle.result(), arguments={"cents": 4}).output == City(name="Oslo")
        assert len(list(client.records("s", kinds=["tool_result"]))) == 1
        with pytest.raises(Refused, match="no Session 'other'"):
            client.report("other")
    assert paid == [4]


async def test_it_works_in_a_thread_whose_own_event_loop_is_running(script):
    with sync.local(Agent("desk", model=script("Hello.").model())) as client:
        assert client.run("desk", "Hi").text == "Hello."


def test_threads_share_one_client_and_each_gets_its_own_answer(temporal, store, script, name):
    echo = script(*[lambda request: request["messages"][-1]["content"]] * 24)
    with (
        sync.connect(temporal.address, store=store) as client,
        sync.worker(client, [Agent(name, model=echo.model())]),
        ThreadPoolExecutor(8) as threads,
    ):
        messages = [f"message {number}" for number in range(24)]
        assert list(threads.map(lambda message: client.run(name, message).text, messages)) == messages


def test_ctrl_c_stops_the_wait_and_the_turn_goes_on(temporal, store, script, name):
    gate = Gate()
    agent = Agent(name, model=script(call(gate.tool), "Done.").model(), tools=[gate.tool])

    def press_ctrl_c():
        gate.entered.wait(20)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    try:
        with sync.connect(temporal.address, store=store) as client, sync.worker(client, [agent]):
            threading.Thread(target=press_ctrl_c).start()
            with pytest.raises(KeyboardInterrupt):
                client.run(agent, "Go.", session=name)
            gate.opened.set()
            assert list(client.watch(name))[-1].report.text == "Done."
    finally:
        signal.signal(signal.SIGINT, before)


def test_closing_gives_an_error_to_a_thread_that_waits_and_to_later_calls(script):
    client = sync.local(Agent("desk", model=script().model()))
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(list, client.changes())
        client.sessions()
        client.close()
        with pytest.raises(ConfigError, match="closed"):
            waiting.result(20)
    with pytest.raises(ConfigError, match="closed"):
        client.sessions()
    client.close()


def test_an_async_tool_that_calls_its_own_client_fails_instead_of_hanging(script):
    @tool(effect="read_only")
    async def count() -> int:
        return len(client.sessions())

    with sync.local(Agent("desk", model=script(call(count)).model(), tools=[count])) as client:
        report = client.run("desk", "Count.")
    assert report.stop_reason == "tool_failed" and "plain `def`" in report.message


def test_a_failed_connection_raises_and_leaves_no_thread(temporal, tmp_path):
    (tmp_path / "journal.db").write_text("This is not a database, and is long enough to be taken for one.")
    with pytest.raises((Unavailable, ConfigError)):
        sync.connect(temporal.address, store=f"sqlite:///{tmp_path}/journal.db")
    assert "jingwei-sync" not in [thread.name for thread in threading.enumerate()]


def test_a_forgotten_client_lasts_as_long_as_its_handle_and_then_ends_its_thread(script):
    handle = sync.local(Agent("desk", model=script("Hello.").model())).start("desk", "Hi")
    gc.collect()
    assert handle.result().text == "Hello."
    (thread,) = (thread for thread in threading.enumerate() if thread.name == "jingwei-sync")
    del handle
    gc.collect()
    thread.join(20)
    assert not thread.is_alive()


FORKING = """
import os, sys
import jingwei

def connect():
    return jingwei.sync.connect(sys.argv[1], store=sys.argv[2])

def in_a_child(action):
    if os.fork():
        assert os.wait()[1] == 0
        return
    try:
        print(action(), flush=True)
    except jingwei.ConfigError as error:
        print(error, flush=True)
    os._exit(0)

jingwei.sync.connect  # Importing before the fork is harmless.
in_a_child(lambda: connect().sessions())
client = connect()
in_a_child(client.sessions)
in_a_child(connect)
in_a_child(client.close)
print(client.sessions())  # It is never closed, and the program still ends.
"""


def test_a_fork_before_connecting_works_and_one_after_it_is_told_what_to_do(temporal, store):
    printed = subprocess.check_output([sys.executable, "-c", FORKING, temporal.address, store], timeout=40)
    early, inherited, late, closed, parent = printed.decode().splitlines()
    assert (early, closed, parent) == ("[]", "None", "[]")
    assert "Connect only after the fork" in inherited and late == inherited


def test_embedded_keeps_a_conversation_in_its_folder(script, tmp_path):
    with sync.embedded(Agent("desk", model=script("Hello.").model()), folder=tmp_path) as client:
        assert client.run("desk", "Hi").text == "Hello."
    assert (tmp_path / "journal.db").exists()
