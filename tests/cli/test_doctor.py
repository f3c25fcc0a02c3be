import pytest

from jingwei import Model  # noqa: F401  (the printed line uses it)
from jingwei.models.trial import CASES
from jingwei.testing import call, fail, raw


def json_only(request):
    if "tools" in request:
        return fail(400, "tools are not supported")
    return raw('{"heron": "grey"}' if "response_format" in request else "Hello.")


def test_doctor_prints_the_line_that_declares_a_working_model(cli, desk, script):
    url = script(json_only).url
    result = cli("doctor", "--model-url", f"{url}/", "--model", "tiny")
    assert result.exit_code == 0 and desk in result.stdout
    assert result.stdout.splitlines()[-1] == f'Model("tiny", base_url="{url}", stream=True, json_schema=True)'


def test_doctor_fails_a_model_that_keeps_to_no_constraint(cli, script):
    found = cli.json("doctor", "--model-url", script(lambda _: raw("Hi.")).url, "--model", "m", status=1)
    assert [found[part]["status"] for part in ("temporal", "journal", "model")] == ["ok", "ok", "failed"]


def test_doctor_reports_every_fault_and_makes_no_journal(alone, dead_address):
    found = alone.json("doctor", "--model-url", f"http://{dead_address}", status=1)
    assert [found[part]["status"] for part in ("temporal", "journal", "model")] == [
        "failed",
        "skipped",
        "failed",
    ]
    assert dead_address in found["model"]["message"] and not list(alone.folder.iterdir())


def good_at(protocol):
    """A model that can do both protocols, but makes the trial's calls under only one, if any."""

    def reply(request):
        first = next(message["content"] for message in request["messages"] if message["role"] == "user")
        if "Paris" in first:
            return call("get_weather", city="Paris")
        cases = [case for case in CASES if first.startswith(case.message)]
        if not cases:
            return raw('{"heron": "grey"}' if "response_format" in request else "Hello.")
        steps = sum(message["role"] == "assistant" for message in request["messages"])
        right = next(case.call for case in cases if len(case.done) == steps)
        is_good = protocol == ("native" if "tools" in request else "json")
        return call(right[0], **right[1]) if right and is_good else "No."

    return reply


@pytest.mark.parametrize(("better", "worse"), [("json", "native"), ("native", "json")])
def test_doctor_recommends_the_protocol_under_which_the_model_does_better(cli, script, better, worse):
    found = cli.json("doctor", "--model-url", script(good_at(better)).url, "--model", "m")["model"]
    assert found["trial"] == {better: 12, worse: 6}
    assert eval(found["line"]).action_protocol() == better
    assert f"recommended: the {better} protocol" in found["notes"]


def test_a_quick_doctor_holds_no_trial(cli, script):
    model = script(good_at("json"))
    assert cli.json("doctor", "--model-url", model.url, "--model", "m", "--quick")["model"]["trial"] == {}
    assert len(model.requests) < len(CASES)


def test_a_server_that_fails_in_the_trial_scores_nothing_against_a_protocol(cli, script):
    model = script(lambda request: fail(400, "no") if "garden" in str(request) else good_at("json"))
    found = cli.json("doctor", "--model-url", model.url, "--model", "m")["model"]
    assert found["trial"] == {} and any(note.startswith("trial: ") for note in found["notes"])
