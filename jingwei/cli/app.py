"""Finding the agents in an APP: a Python file, or a module."""

import importlib
import sys
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from jingwei.cli import garbage
from jingwei.core.errors import ConfigError, JingweiError
from jingwei.host.agent import Agent

_NESTED_LOOP = "asyncio.run() cannot be called"


@dataclass(frozen=True)
class App:
    name: str
    module: ModuleType
    agents: list[Agent[Any]]

    def function(self, name: str) -> Callable[..., Any]:
        found: object = getattr(self.module, name, None)
        if not callable(found):
            raise ConfigError(f"{self.name} defines no function {name!r} at its top level.")
        return found


def load_agents(app: str) -> list[Agent[Any]]:
    return load_app(app).agents


def load_app(app: str) -> App:
    garbage.resume()
    path = Path(app).expanduser()
    dotted = app.rstrip("/\\")
    is_module = all(part.isidentifier() for part in dotted.split(".")) and path.suffix.lower() != ".py"
    if not path.is_file() and not is_module:
        raise ConfigError(
            f"There is no file {app!r}. Give the Python file or module that defines your agents."
        )
    try:
        module = _from_file(path.absolute()) if path.is_file() else _from_name(dotted)
    except (Exception, SystemExit) as error:
        raise ConfigError(_explain(app, error)) from None
    agents = list(dict.fromkeys(value for value in vars(module).values() if isinstance(value, Agent)))
    if not agents:
        raise ConfigError(f"{app} defines no agent. Assign an Agent(...) to a name at its top level.")
    return App(app, module, agents)


def _from_file(path: Path) -> ModuleType:
    """As `python FILE` would run it, but under its own name, so that a `__main__` guard holds."""
    sys.path.insert(0, str(path.parent))
    name = f"{path.stem}_app" if path.stem in {*sys.modules, *sys.stdlib_module_names} else path.stem
    loader: Any = SourceFileLoader(name, str(path))
    spec = spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    loader.exec_module(module)
    return module


def _from_name(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    return importlib.import_module(name)


def _explain(app: str, error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{app}.".startswith(f"{error.name}."):
        return f"There is no file or module {app!r}. Give the one that defines your agents."
    own = (
        frame
        for frame in reversed(traceback.extract_tb(error.__traceback__))
        if frame.name == "<module>" and not frame.filename.startswith("<")
    )
    frame = next(own, None)
    at = "" if frame is None else f" at {frame.filename}, line {frame.lineno}"
    if _NESTED_LOOP in str(error):
        warnings.filterwarnings("ignore", "coroutine .* was never awaited")
        return f'{app} starts its own event loop{at}. Put that under `if __name__ == "__main__":`.'
    cause = str(error) if isinstance(error, JingweiError) else f"{type(error).__name__}: {error}"
    return f"{app} failed to import{at}: {cause}"
