"""The user's folders for config, state and caches."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs


def _xdg(kind: str) -> Path | None:
    # Honoured on every platform. The specification says to ignore a relative value.
    folder = Path(os.environ.get(f"XDG_{kind}_HOME", ""))
    return folder / "roster" if folder.is_absolute() else None


def _platform(folder: Path, fallback: str) -> Path:
    # Older platformdirs pass a relative XDG value on, which would put state inside the repository.
    return folder if folder.is_absolute() else Path.home() / fallback / "roster"


def config_dir() -> Path:
    return _xdg("CONFIG") or _platform(platformdirs.user_config_path("roster", appauthor=False), ".config")


def state_dir() -> Path:
    return _xdg("STATE") or _platform(platformdirs.user_state_path("roster", appauthor=False), ".local/state")


def cache_dir() -> Path:
    return _xdg("CACHE") or _platform(platformdirs.user_cache_path("roster", appauthor=False), ".cache")
