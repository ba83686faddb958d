"""``roster.toml``, read into executors and settings."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._config import Config
    from ._load import load_config

__all__ = ["Config", "load_config"]


def __getattr__(name: str) -> object:
    # Loading needs pydantic, which `roster --help` and the modules for paths and durations can do without.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import _load

    return getattr(_load, name)
