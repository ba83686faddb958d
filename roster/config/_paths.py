"""Where the command finds a repository's config, and its store."""

from __future__ import annotations

from pathlib import Path

from .._base.folders import state_dir

FILE_NAME = "roster.toml"


def store_url(configured: str | None) -> str:
    """The store that the command uses: the config's, else a SQLite file in the state folder."""
    if configured:
        return configured
    folder = state_dir()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return f"sqlite:///{(folder / 'roster.db').as_posix()}"


def repository_root(start: Path) -> Path | None:
    """The top of the git working tree that holds ``start``."""
    start = start.resolve()
    return next((folder for folder in (start, *start.parents) if (folder / ".git").exists()), None)
