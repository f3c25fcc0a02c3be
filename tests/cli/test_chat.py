import re
from contextlib import closing

import pexpect

from tests.cli.support import Screen

COLOUR = re.compile(r"\x1b\[(\d+;)*[39]\d(;\d+)*m")


def test_a_chat_asks_in_place_and_survives_ctrl_c(cli, desk, name):
    with closing(Screen(cli, "chat", desk, "--session", name, "--by", "li", NO_COLOR="1")) as screen:
        screen.type("you>", "ask 哪个？\r", "| 哪个？")
        screen.type("reply>", "refund \u202e5\r", r'Approval needed: refund {"note": "\u202e5"}')
        screen.type("Approve?", "Y\r", "refund returned", '| Done: "paid')
        screen.type("you>", "stall\r", "asks the model")
        screen.type("", "\x03", "The Turn was cancelled.")
        screen.type("you>", "lose\r", "Review needed")
        screen.type("take effect?", "maybe\r", "Type y or n")
        screen.type("take effect?", "y\r")
        screen.type("Its result>", "found\r", '| Done: "found"')
        screen.type("you>", "half a line\x03", "Ctrl-D or /quit leaves")
        screen.type("you>", "recall\r", "| You said ask 哪个？ + refund", "stall + lose + recall.")
        screen.type("you>", "\x04", f"jingwei chat {desk} --session {name}", pexpect.EOF)
        assert screen.child.wait() == 0
    assert screen.seen.count("You said") == 1 and not COLOUR.search(screen.seen)
    assert "refund approved by li" in cli("show", name, "--all").stdout


def test_a_chat_picks_up_a_wait_and_answers_only_what_it_showed(cli, desk, name):
    cli("run", desk, "refund small", "--session", name)
    with closing(Screen(cli, "chat", desk, "--session", name, NO_COLOR=None)) as screen:
        screen.see('{"note": "small"}', "Approve?")
        cli("run", desk, "refund large", "--session", name, "--if-waiting", "abandon")
        screen.type("", "y\r", "is not waiting", '{"note": "large"}')
        screen.type("Approve?", "n\r", "Stopped (denied)")
    assert COLOUR.search(screen.seen)
    assert "refund returned" not in cli("show", name, "--all").stdout


def test_a_chat_cancels_a_wait_and_goes_on(cli, desk):
    result = cli("chat", desk, input="/cancel\nask Which?\n/cancel\nhello\n/quit\nunread\n")
    assert result.stdout == "Which?\nHeard: hello\n" and "The Turn was cancelled." in result.stderr


def test_a_chat_reads_a_pipe_and_leaves_a_wait_open_at_its_end(cli, desk, name):
    result = cli("chat", f"{desk}-careful", "--session", name, input="values\r\ny\r\nask More?\r\n")
    assert (result.exit_code, result.stdout) == (0, "Paused at a checkpoint.\nDone: {}\nMore?\n")
    assert cli.json("show", name)["pending"]["question"] == "More?"


def test_at_an_approval_a_message_is_a_reason_and_the_arguments_can_be_edited(cli, desk, name):
    with closing(Screen(cli, "chat", desk, "--session", name, "--by", "li", "--label", "a=b")) as screen:
        screen.type("you>", "refund all\r", "/edit changes")
        screen.type("Approve?", "Pay less\r", '{"note": "less"}')
        screen.type("Approve?", "/edit {note}\r", "JSON is broken")
        screen.type("Approve?", '/EDIT {"note": 5}\r', "Error:")
        screen.type("Approve?", "/edit\r")
        screen.type('{"note": "less"}', '\x7f\x7f still"}\r', '"paid less still"')
        screen.type("you>", "/edit\r", "nothing to edit")
    decisions = cli.json("audit", "--session", name, "--label", "a=b")
    assert [(one["action"], one["by"], one["arguments"], one["text"]) for one in decisions] == [
        ("denied", "li", {"note": "all"}, "Pay less"),
        ("edited", "li", {"note": "less still"}, None),
    ]
