"""Serve a small model on loopback through Chat Completions, fetching whatever is missing.

python -m scripts.real_model.serve 1.7B --port 8080

with serve("1.7B") as base_url:
    model = Model(NAME, base_url=base_url, json_schema=True, context_window=WINDOW)
"""

import argparse
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from . import fetch
from .fetch import SetupError

NAME = "smollm2"
WINDOW = 4096
_START_SECONDS = 300


@contextmanager
def serve(
    size: str = "1.7B",
    *,
    port: int = 0,
    server: str | None = None,
    precision: str = "Q8_0",
    flags: Sequence[str] = (),
) -> Iterator[str]:
    """Run a server until the block ends, and give its base URL. `flags` are for llama-server.

    Without `server`: llama.cpp if it is on PATH, else Ollama. conda-forge builds llama.cpp without
    AVX, while its Ollama picks the kernels for the processor and is several times faster.
    """
    if size not in fetch.SIZES and server == "ollama":
        raise SetupError(f"The {size} model is served only by llama.cpp.")
    server = server or ("llama.cpp" if shutil.which("llama-server") or size not in fetch.SIZES else "ollama")
    address = f"127.0.0.1:{_free_port(port)}"
    program, weights = fetch.program(server), fetch.weights(size, precision)
    if size == "thinking":
        flags = ("--chat-template-file", str(fetch.template_with_calls(weights)), *flags)
    if size == "vision":
        flags = ("--mmproj", str(fetch.weights(size, "projector")), *flags)
    if server == "llama.cpp":
        running = _llama_cpp(program, weights, address, flags)
    else:
        running = _ollama(program, weights, address)
    with running:
        yield f"http://{address}/v1"


@contextmanager
def _llama_cpp(program: str, weights: Path, address: str, flags: Sequence[str]) -> Iterator[None]:
    host, port = address.split(":")
    command = [program, "--model", str(weights), "--alias", NAME, "--host", host, "--port", port]
    command += ["--ctx-size", str(WINDOW), "--parallel", "1", "--temp", "0", "--jinja", *flags]
    with _running(command, dict(os.environ), f"http://{address}/health"):
        yield


@contextmanager
def _ollama(program: str, weights: Path, address: str) -> Iterator[None]:
    """A home of its own keeps this away from the user's models and settings."""
    home = fetch.CACHE / f"ollama-{weights.stem}"
    home.mkdir(exist_ok=True)
    env = {**os.environ, "HOME": str(home), "OLLAMA_MODELS": str(home / "models"), "OLLAMA_HOST": address}
    env |= {"OLLAMA_NO_CLOUD": "1", "OLLAMA_KEEP_ALIVE": "-1"}
    with _running([program, "serve"], env, f"http://{address}/api/version"):
        if subprocess.run([program, "show", NAME], env=env, capture_output=True).returncode:
            recipe = home / "Modelfile"
            recipe.write_text(f'FROM "{weights}"\nPARAMETER num_ctx {WINDOW}\nPARAMETER temperature 0\n')
            fetch.run("Importing the model into Ollama", program, "create", NAME, "-f", recipe, env=env)
        yield


@contextmanager
def _running(command: list[str], env: dict[str, str], health: str) -> Iterator[None]:
    log = fetch.CACHE / f"server-{urlsplit(health).port}.log"
    with log.open("wb") as output:
        process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not _answers(health):
            if process.poll() is not None or time.monotonic() > deadline:
                raise SetupError(f"{Path(command[0]).name} did not start. Its log says why: {log}")
            time.sleep(0.1)
        yield
        log.unlink()
    finally:
        process.terminate()
        try:
            process.wait(15)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _answers(url: str) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(url, timeout=5):
            return True
    except OSError:
        return False


def _free_port(wanted: int) -> int:
    """Checked first, so that another program's answer is never taken for our server's."""
    try:
        with socket.create_server(("127.0.0.1", wanted)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise SetupError(f"Cannot listen on port {wanted} ({error}). Choose another.") from None


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve a small model on loopback until interrupted.")
    parser.add_argument("size", choices=list(fetch.MODELS))
    parser.add_argument("--port", type=int, default=0, help="default: any free one")
    parser.add_argument("--server", choices=list(fetch.PROGRAMS))
    parser.add_argument("--precision", choices=fetch.PRECISIONS, default="Q8_0")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with serve(
            options.size, port=options.port, server=options.server, precision=options.precision
        ) as base_url:
            print(
                f"Serving {NAME} at {base_url} with a window of {WINDOW} tokens. Ctrl-C stops it.", flush=True
            )
            with suppress(KeyboardInterrupt):
                threading.Event().wait()
    except SetupError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
