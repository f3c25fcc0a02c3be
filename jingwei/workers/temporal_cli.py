"""Find the Temporal CLI, or fetch it once into the user's cache."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import AsyncFileLock, FileLock
from platformdirs import user_cache_path

from jingwei.core.errors import Unavailable

NO_VERSION_CHECK = "frontend.enableServerVersionCheck=false"

_INSTALL = "Install it from https://docs.temporal.io/cli and put `temporal` on PATH."


async def find_temporal() -> Path:
    """The Temporal CLI: from PATH, else from conda-forge, else from the Temporal SDK's own download."""
    if found := shutil.which("temporal"):
        return Path(found).absolute()
    try:
        installed = await asyncio.to_thread(from_conda_forge, "temporalio-cli", "temporal")
        return installed or await _from_sdk()
    except (Unavailable, OSError, RuntimeError) as error:
        raise Unavailable(
            f"The Temporal CLI is not on PATH and could not be fetched: {error}\n{_INSTALL}"
        ) from error


def from_conda_forge(package: str, program: str, cache: Path | None = None) -> Path | None:
    """A program of a conda-forge package, installed on first use. None without micromamba or conda."""
    prefix = (cache or _cache()) / package
    # The marker tells a whole installation from one that was interrupted.
    marker = prefix / ".installed"
    conda = shutil.which("micromamba") or shutil.which("conda")
    if conda and not marker.exists():
        with FileLock(f"{prefix}.lock"):
            if not marker.exists():
                _install(conda, package, prefix)
                marker.touch()
    found = shutil.which(program, path=os.pathsep.join([str(prefix / "bin"), str(prefix / "Library/bin")]))
    return Path(found) if found and marker.exists() else None


def _install(conda: str, package: str, prefix: Path) -> None:
    print(f"Installing {package} from conda-forge into {prefix}. This happens once.", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)
    command = [conda, "create", "-qy", "-p", str(prefix), "--override-channels", "-c", "conda-forge", package]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Unavailable(f"{Path(conda).name} could not install {package}: {done.stderr.strip()[-500:]}")


async def _from_sdk() -> Path:
    from temporalio.testing import WorkflowEnvironment

    folder = _cache() / "temporal-download"
    folder.mkdir(parents=True, exist_ok=True)
    async with AsyncFileLock(f"{folder}.lock"):
        if not _downloaded(folder):
            print(f"Downloading the Temporal CLI into {folder}. This happens once.", file=sys.stderr)
            # The SDK downloads only as a step of starting a server.
            server = await WorkflowEnvironment.start_local(
                download_dest_dir=str(folder),
                dev_server_extra_args=["--dynamic-config-value", NO_VERSION_CHECK],
            )
            await server.shutdown()
    if found := _downloaded(folder):
        return found
    raise Unavailable(f"the download left no program in {folder}.")


def _downloaded(folder: Path) -> Path | None:
    return next((path for path in folder.glob("temporal*") if path.suffix != ".downloading"), None)


def _cache() -> Path:
    return user_cache_path("jingwei", appauthor=False)
