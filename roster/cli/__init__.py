"""The ``roster`` command: argument parsing and terminal views."""

from ._main import main

__all__ = ["main"]
