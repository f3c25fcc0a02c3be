from jingwei.testing import fail, raw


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
