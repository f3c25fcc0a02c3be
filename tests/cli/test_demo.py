import os
import subprocess
import sys
from pathlib import Path

from tests.cli.support import PATIENCE

ROOT = Path(__file__).parents[2]


def demo(folder, *words):
    return subprocess.run(
        [sys.executable, "-m", "examples.demo", *words],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(folder)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def test_the_demo_tells_the_whole_story_and_keeps_nothing(tmp_path):
    result = demo(tmp_path)
    assert result.returncode == 0, result.stderr
    story = (
        "scripted",
        "order number?",
        "you> It is",
        "correction",
        "find_order returned",
        "refund returned",
    )
    places = [result.stdout.index(part) for part in (*story, "Status: completed. Refunds paid: 1.")]
    assert places == sorted(places) and not list(tmp_path.iterdir())


def test_the_demo_names_a_model_server_that_is_down(tmp_path, dead_address):
    result = demo(tmp_path, "--model-url", f"http://{dead_address}/v1")
    assert result.returncode == 1 and dead_address in result.stderr and "Traceback" not in result.stderr
