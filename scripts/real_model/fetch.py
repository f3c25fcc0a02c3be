"""What a real model needs, fetched once into the user's cache: its weights, and a server."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jingwei"
MODELS = {
    "135M": "SmolLM2-135M-Instruct",
    "1.7B": "SmolLM2-1.7B-Instruct",
    "thinking": "SmolLM3-3B",
    "vision": "SmolVLM-256M-Instruct",
}
SIZES = ("135M", "1.7B")
"""The plain chat models, which either server can serve. The others need llama.cpp."""
PRECISIONS = ("Q4_K_M", "Q8_0", "BF16")
PROGRAMS = {"llama.cpp": "llama-server", "ollama": "ollama"}

_CONVERTER_NEEDS = ("gguf>=0.17", "huggingface_hub>=0.26", "ml_dtypes>=0.5", "safetensors>=0.4")


class SetupError(Exception):
    """Something could not be fetched or started. The message says what to do."""


def run(doing: str, *command: str | Path, env: dict[str, str] | None = None) -> None:
    print(f"{doing}...", file=sys.stderr, flush=True)
    if shutil.which(command[0]) is None:
        raise SetupError(f"{doing} needs {command[0]}, which is missing. Install it and run this again.")
    if subprocess.run(command, env=env, stdout=sys.stderr).returncode:
        raise SetupError(f"{doing} failed. Fix the cause shown above and run this again; nothing is lost.")


def packages(folder: str, *requirements: str) -> Path:
    """A folder of Python packages, kept apart from the project's own environment."""
    target = CACHE / f"{folder}-{sys.implementation.cache_tag}"
    if not target.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        pip = ["uv", "pip", "install", "--python", sys.executable]
        if not shutil.which("uv"):
            pip = [sys.executable, "-m", "pip", "install"]
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            unfinished = Path(scratch, folder)
            run(f"Installing {folder}", *pip, "--quiet", "--target", unfinished, *requirements)
            unfinished.rename(target)
    return target


def weights(size: str, precision: str) -> Path:
    """One of MODELS as a GGUF file. The precision "projector" gives the part that reads images."""
    name = MODELS[size]
    target = CACHE / "models" / f"{name}-{precision}.gguf"
    if target.exists():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    unfinished = target.with_suffix(f".{os.getpid()}.part")
    try:
        if precision == "Q4_K_M":  # only llama.cpp can write it
            quantize = Path(program("llama.cpp")).with_name("llama-quantize")
            run(f"Quantising {name}", quantize, weights(size, "BF16"), unfinished, precision)
        else:
            _convert(f"Fetching {name}", name, precision, unfinished)
        return unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)


def template_with_calls(model: Path) -> Path:
    """SmolLM3's chat template, changed to write out past tool calls.

    As it comes it never does, so llama.cpp cannot work out how to read a call, and returns it as text.
    """
    target = model.with_suffix(".jinja")
    if not target.exists():
        _convert("Fetching the chat template", MODELS["thinking"], "template", target)
    return target


def _convert(doing: str, name: str, what: str, target: Path) -> None:
    env = {**os.environ, "PYTHONPATH": str(packages("converter", *_CONVERTER_NEEDS))}
    convert = (sys.executable, Path(__file__).with_name("convert.py"))
    run(doing, *convert, f"HuggingFaceTB/{name}", what, target, env=env)


def program(server: str) -> str:
    """The server's executable: from PATH, else from conda-forge."""
    prefix = CACHE / server
    installed = prefix / "bin" / PROGRAMS[server]
    if found := shutil.which(PROGRAMS[server]) or shutil.which(installed):
        return found
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if conda is None:
        raise SetupError(
            f"No model server was found. Put {PROGRAMS[server]} on PATH, "
            "or install micromamba or conda, which can fetch it."
        )
    # On Linux the default build brings gigabytes of CUDA; on macOS the default uses Metal.
    package = f"{server}=*=cpu*" if sys.platform == "linux" else server
    options = ("--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix", prefix)
    run(f"Installing {server} from conda-forge", conda, "create", *options, package)
    return str(installed)
