"""The client for code that is not async: Django, Flask, Celery, scripts and notebooks."""

from jingwei.sync.client import Client, TurnHandle
from jingwei.sync.opening import connect, embedded, local, worker, wrap

__all__ = ["Client", "TurnHandle", "connect", "embedded", "local", "worker", "wrap"]
