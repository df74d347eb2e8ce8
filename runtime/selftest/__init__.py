"""Checks a device part by part, with programs that need no compiler."""

from .ladder import climb, run_probe

__all__ = ["climb", "run_probe"]
