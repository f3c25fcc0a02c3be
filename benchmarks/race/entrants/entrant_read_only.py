"""Jingwei, told that the tool is safe to repeat."""

from benchmarks import entrant


def runner():
    return entrant.runner(effect="read_only")
