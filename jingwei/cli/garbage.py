"""A short command is mostly imports, whose objects last to its end. Collecting garbage there is waste."""

import atexit
import gc

_USUAL = gc.get_threshold()


def postpone() -> None:
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def resume() -> None:
    """Call this before a host's code runs, which may run for long and have finalisers."""
    atexit.unregister(gc.freeze)
    gc.set_threshold(*_USUAL)
