"""Moved."""

from atlasfusion.results.result import companions

__all__ = ["companions"]
