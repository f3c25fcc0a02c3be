import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pexpect
from click.testing import CliRunner

from jingwei.cli.main import main

APP = str(Path(__file__).with_name("desk.py"))
PROGRAM = str(Path(sys.executable).with_name("jingwei"))
PATIENCE = 90


class Cli:
    """The command line, in one environment and one folder."""

    def __init__(self, folder, **settings):
        self.folder, self.settings = folder, settings

    def but(self, **settings):
        return Cli(self.folder, **self.settings | settings)

    @property
    def env(self):
        return {name: value for name, value in (os.environ | self.settings).items() if value is not None}

    def __call__(self, *words, input=None):
        """Run in this process, which saves starting Python."""
        return CliRunner().invoke(main, words, input=input, env=self.settings, catch_exceptions=False)

    def json(self, *words, status=0, input=None):
        result = self(*words, "--json", input=input)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout)

    def process(self, *words, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [PROGRAM, *words], cwd=self.folder, env=self.env, encoding="utf-8", **pipes | options
        )

    def spawn(self, *words):
        """Run a real process to its end: its status, stdout and stderr."""
        with self.process(*words) as process:
            out, err = process.communicate(timeout=PATIENCE)
        return process.returncode, out, err

    @contextmanager
    def serving(self, *words):
        """A `worker` or `dev` that is ready. It has its report as `facts`, and its stderr in `log`."""
        log = self.folder / f"{time.monotonic_ns()}.log"
        with log.open("w") as errors, self.process(*words, "--json", stderr=errors) as process:
            try:
                process.facts, process.log = json.loads(process.stdout.readline() or "{}"), log
                assert process.facts.get("status") == "ready", log.read_text()
                yield process
            finally:
                process.terminate()
                try:
                    process.wait(PATIENCE)
                finally:
                    process.kill()


class Screen:
    def __init__(self, cli, *words, **settings):
        env = cli.but(TERM="xterm", **settings).env
        self.child = pexpect.spawn(PROGRAM, list(words), env=env, encoding="utf-8", timeout=PATIENCE)
        self.seen = ""

    def see(self, *texts):
        for text in texts:
            self.child.expect_exact(text)
            self.seen += self.child.before + (self.child.after if isinstance(text, str) else "")

    def type(self, prompt, keys, *then):
        """A prompt is drawn again as it is left, so what follows must be seen before the next one."""
        self.see(prompt)
        self.child.send(keys)
        self.see(*then)

    def close(self):
        self.child.close(force=True)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return found
