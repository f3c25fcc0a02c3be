import asyncio
import getpass
import json
import os
import shlex
import signal
from contextlib import closing

import pexpect
import pytest
from temporalio.client import Client

from tests.cli.support import PATIENCE, Screen, until

HOSTILE = "\x1b[2J\x1b]52;c;eA==\x07\x9b1m[bold red]x[/] \u202eevil\rok"
SPELLED = r"\x1b[2J\x1b]52;c;eA==\x07\x9b1m[bold red]x[/] \u202eevil\rok"


def suggested(output):
    return [shlex.split(line)[1:] for line in output.splitlines() if line.startswith("  jingwei ")]


def test_the_answer_alone_goes_to_stdout_and_progress_to_stderr(cli, desk):
    status, out, err = cli.spawn("run", desk, "values", "--value", "user=007", "--value", "n:=[1]")
    assert (status, out) == (0, 'Done: {"user":"007","n":[1]}\n')
    assert "call values {}" in err and "values returned" in err and "\x1b" not in err


@pytest.mark.parametrize("prefix", ["张三 的'会话", "-dash"])
def test_the_suggested_command_answers_a_question(cli, desk, name, prefix):
    asked = cli("run", desk, "ask 哪个订单？", f"--session={prefix}{name}")
    assert (asked.exit_code, asked.stdout) == (0, "哪个订单？\n")
    [command] = suggested(asked.stderr)
    command[command.index("YOUR ANSWER")] = "第四十二号"
    assert cli(*command).stdout == "Heard: 第四十二号\n"

    again = cli(*command)
    assert (again.exit_code, again.stdout) == (1, "") and "is not waiting" in again.stderr


def test_an_approval_runs_the_call_and_records_the_login_name(cli, desk, name):
    waiting = cli.json("run", desk, "refund 5", "--session", name)
    assert (waiting["status"], waiting["pending"]["arguments"]) == ("waiting", {"note": "5"})
    assert cli.json("reply", name, "yes", status=1)["reason"] == "wrong_kind"
    assert cli.json("approve", name, "--to", f"{waiting['task_id']}.9", status=1)["reason"] == "stale"
    assert cli.json("approve", name)["text"] == 'Done: "paid 5"'
    assert f"refund approved by {getpass.getuser()}" in cli("show", name).stdout


def test_a_denial_stops_the_task_with_who_and_why(cli, desk, name):
    cli("run", desk, "refund 5", "--session", name)
    report = cli.json("deny", name, "--by", "li", "--why", "too much", status=1)
    assert (report["stop_reason"], report["usage"]["tool_calls"]) == ("denied", 0)
    assert "refund denied by li: too much" in cli("show", name).stdout


def test_continue_goes_on_from_a_checkpoint(cli, desk, name):
    assert cli.json("run", f"{desk}-careful", "values", "--session", name)["pending"]["kind"] == "checkpoint"
    assert cli("continue", name).stdout == "Done: {}\n"


def test_resolve_reruns_a_call_or_supplies_its_result(cli, desk, name):
    assert cli.json("run", desk, "lose", "--session", name)["pending"]["kind"] == "review"
    assert cli.json("resolve", name, "--not-executed")["pending"]["attempt"] == 2
    report = cli.json("resolve", name, "--executed", '{"ok": true}')
    assert (report["text"], report["usage"]["tool_calls"]) == ('Done: {"ok":true}', 2)


def test_an_unknown_outcome_outlives_a_cancel_until_it_is_resolved(cli, desk, name):
    cli("run", desk, "lose", "--session", name)
    assert cli.json("cancel", name, status=1)["status"] == "cancelled"
    shown = cli("show", name).stdout
    assert "Notice: The outcome of 'lose'" in shown
    resolved = cli(*suggested(shown)[1])
    assert (resolved.exit_code, cli.json("show", name)["notices"]) == (0, [])


def test_the_suggested_grant_lets_a_task_go_on(cli, desk, name):
    stopped = cli("run", f"{desk}-poor", "values", "--session", name)
    assert (stopped.exit_code, stopped.stdout) == (1, "") and "budget_exhausted" in stopped.stderr
    assert cli(*suggested(stopped.stderr)[0], "--by", "li").stdout == "Done: {}\n"
    assert "granted steps +1 by li: YOUR REASON" in cli("show", name).stdout


def test_a_waiting_session_refuses_a_message_unless_told_what_to_do(cli, desk, name):
    run = ("run", desk, "--session", name)
    first = cli.json(*run, "ask Which?")
    refusal = cli.json(*run, "hello", status=1)
    assert (refusal["error"], refusal["pending"]) == ("SessionWaiting", first["pending"])
    assert cli.json(*run, "ask Sure?", "--if-waiting", "reply")["task_id"] == first["task_id"]
    assert cli.json(*run, "hello", "--if-waiting", "abandon")["task_id"] != first["task_id"]


def test_a_request_id_gives_the_first_outcome_again(cli, desk, name):
    first = cli.json("run", desk, "hello", "--request-id", name)
    assert cli.json("run", desk, "hello", "--request-id", name) == first


@pytest.mark.parametrize("data", ["第一行\nsecond\n", "第一行\r\nsecond\r\n", "\ufeff第一行\r\nsecond"])
def test_a_message_on_stdin_reads_the_same_however_it_was_saved(cli, desk, data):
    assert cli.json("run", desk, "-", input=data.encode())["text"] == "Heard: 第一行\nsecond"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \r\n", "is empty"),
        (b"x" + b"\n" * 70_000 + b"y", "over the limit"),
        ("你好".encode("gbk"), "not UTF-8"),
    ],
    ids=["empty", "long", "gbk"],
)
def test_a_bad_message_is_refused_and_opens_nothing(cli, desk, name, data, cause):
    result = cli("run", desk, "-", "--session", name, input=data)
    assert result.exit_code and not result.stdout and cause in result.stderr
    assert cli.json("show", name, status=1)["reason"] == "unknown_session"


def test_escape_codes_and_markup_stay_text(cli, desk, name):
    colour = cli.but(FORCE_COLOR="1")
    answer = colour("run", desk, HOSTILE, "--session", name)
    assert answer.stdout == f"Heard: {SPELLED}\n"
    approval = colour("run", desk, f"refund {HOSTILE}\u200b\nApproved", "--session", name)
    assert (
        r"\u001b[2J\u001b]52;c;eA==\u0007\u009b1m[bold red]x[/] \u202eevil\rok\u200b\nApproved"
        in approval.stdout
    )
    results = [colour("approve", name), colour("show", name, "--all"), cli("export", name)]
    for result in (answer, approval, *results, cli("show", name, "--json")):
        assert not any(code in result.output for code in ("\x1b[2J", "\x1b]", "\x07", "\x9b", "\u202e", "\r"))
    assert cli.json("run", desk, HOSTILE)["text"] == f"Heard: {HOSTILE}"


def test_ctrl_c_cancels_a_turn_once_its_tool_has_finished(cli, desk, name, tmp_path):
    gate = tmp_path / "gate"
    with cli.process("run", desk, f"hold {gate}", "--session", name, "--json") as process:
        try:
            until(gate.with_suffix(".entered").exists)
            assert cli.json("run", desk, "hello", "--session", name, status=1)["reason"] == "busy"
            assert cli.json("show", name)["next"] == [f"jingwei cancel {name}"]
            process.send_signal(signal.SIGINT)
            assert "Cancelling" in process.stderr.readline()
            until(lambda: cancel_requested(cli, name))
        finally:
            gate.touch()
        out, _ = process.communicate(timeout=PATIENCE)
    assert (process.returncode, json.loads(out)["status"]) == (1, "cancelled")
    assert "hold returned released" in cli("show", name).stdout


def cancel_requested(cli, session):
    async def look():
        temporal = await Client.connect(cli.settings["TEMPORAL_ADDRESS"])
        history = await temporal.get_workflow_handle(session).fetch_history()
        return any(e.HasField("workflow_execution_cancel_requested_event_attributes") for e in history.events)

    return asyncio.run(look())


def test_a_closed_pipe_ends_a_command_quietly(cli, desk, name):
    cli("run", desk, "hello", "--session", name)
    reader, writer = os.pipe()
    os.close(reader)
    processes = [cli.process(verb, name, stdout=writer) for verb in ("show", "export")]
    os.close(writer)
    assert [process.communicate(timeout=PATIENCE)[1] for process in processes] == ["", ""]


def test_an_unknown_agent_is_named_beside_those_that_are_served(cli, desk):
    result = cli("run", "nobody", "hello")
    assert result.exit_code == 1 and "'nobody'" in result.stderr and desk in result.stderr


def test_a_denial_can_go_on_and_an_approval_can_edit(cli, desk, name):
    cli("run", desk, "refund all", "--session", name)
    again = cli.json("deny", name, "--go-on", "--why", "Pay less")
    assert again["pending"]["arguments"] == {"note": "less"}
    assert "note" in cli.json("approve", name, "--arguments", '{"note": 5}', status=1)["message"]
    saved_on_windows = '\ufeff{\r\n  "note": "一半"\r\n}\r\n'.encode()
    report = cli.json("approve", name, "--arguments", "-", input=saved_on_windows)
    assert report["text"].startswith('Done: "paid 一半"')


def test_a_message_can_deny_the_call_that_waits(cli, desk, name):
    first = cli.json("run", desk, "refund all", "--session", name)
    second = cli.json("run", desk, "Pay less", "--session", name, "--if-waiting", "deny")
    assert (second["task_id"], second["pending"]["arguments"]) == (first["task_id"], {"note": "less"})


def test_a_repeat_says_so_wherever_it_is_shown(cli, desk, name):
    assert "repeat" not in cli("run", desk, "refund twice", "--session", name, "--label", f"t={name}").stdout
    assert "Approval needed for a repeat" in cli("approve", name).stdout
    assert "Approval needed for a repeat" in cli("show", name).stdout
    assert "approval (repeat)" in cli("inbox", "--label", f"t={name}").stdout


def test_attached_images_reach_the_model_and_another_file_is_refused(cli, desk, name, tmp_path):
    pictures = [tmp_path / "一.gif", tmp_path / "two.GIF"]
    for width, picture in enumerate(pictures, 1):
        picture.write_bytes(b"GIF89a" + bytes([width, 0, 1, 0]))
    refusal = cli.json("run", desk, "look", "--session", name, "--attach", __file__, status=1)
    assert "is not an image" in refusal["message"]
    assert cli.json("show", name, status=1)["reason"] == "unknown_session"
    assert cli("run", desk, "look", *(f"--attach={file}" for file in pictures)).stdout == "I see 2 images.\n"


def test_the_suggested_grant_of_cost_lets_a_task_go_on(cli, desk, name):
    [command] = suggested(cli("run", f"{desk}-thrifty", "hello", "--session", name).stderr)
    command[command.index("--cost") + 1] = "0.25"
    report = cli.json(*command)
    assert (report["text"], report["limits"]["cost"]) == ("Heard: hello", 0.25)


def test_at_a_terminal_approve_shows_an_edit_and_ctrl_c_sends_nothing(cli, desk, name):
    waiting = cli.json("run", desk, "refund all", "--session", name)
    with closing(Screen(cli, "approve", name, "--arguments", '{"note": "half"}')) as screen:
        screen.see('{"note": "all"}', '{"note": "half"}')
        screen.type("[y/n]", "perhaps\r", "Type y or n")
        screen.type("[y/n]", "\x03", "still waits", pexpect.EOF)
        assert screen.child.wait() == 1
    assert cli.json("show", name)["pending"] == waiting["pending"]


@pytest.mark.slow
@pytest.mark.parametrize("is_cancelled", [False, True], ids=["waiting", "outlasting its Task"])
def test_at_a_terminal_resolve_speaks_only_for_the_attempt_that_it_showed(cli, desk, name, is_cancelled):
    cli("run", desk, "lose", "--session", name)
    with closing(Screen(cli, "resolve", name, "--not-executed")) as screen:
        screen.see("lose {}", "may run again? [y/n]")
        cli("resolve", name, "--not-executed")  # A colleague is quicker, and the second attempt is lost too.
        if is_cancelled:
            cli("cancel", name)
        screen.type("", "y\r", "is not waiting", pexpect.EOF)
    with closing(Screen(cli, "resolve", name, "--executed", "found")) as screen:
        screen.type("it took effect? [y/n]", "y\r", pexpect.EOF)
        assert screen.child.wait() == 0
    reviews = [one["action"] for one in cli.json("audit", "--session", name) if one["tool"]]
    assert reviews == ["not_executed", "executed"]
