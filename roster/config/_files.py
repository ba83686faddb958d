"""Which files make the config, and where the command keeps its store."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from .._base.errors import ConfigError
from .._base.folders import config_dir, state_dir
from ._document import Document, parse, read_bytes
from ._tables import Mistakes

FILE_NAME = "roster.toml"


def store_url(configured: str | None) -> str:
    """The store that the command uses: the config's, else a SQLite file in the state folder."""
    if configured:
        return configured
    folder = state_dir()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return f"sqlite:///{(folder / 'roster.db').as_posix()}"


def project_root() -> Path:
    """The top of the repository, or outside one the working folder."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)


def named_document(path: str | os.PathLike[str]) -> Document:
    file = Path(os.path.expanduser(path))
    data = read_bytes(file)
    if data is None:
        raise ConfigError(f"{file} does not exist")
    return parse(data, name=str(file), folder=Path(os.path.abspath(file)).parent)


def repository_document(data: bytes, root: Path, revision: str | None = None) -> Document:
    name = f"{FILE_NAME} at {revision}" if revision else FILE_NAME
    return parse(data, name=name, folder=root, root=root, revision=revision)


def working_tree(root: Path) -> Callable[[str], bytes | None]:
    """A reader of the files as they are now."""

    def read(name: str) -> bytes | None:
        if (root / name).exists() and not (root / name).is_file():  # a link to a device could block for ever
            raise ConfigError(f"{root / name} is not a regular file")
        return read_bytes(root / name)

    return read


def layered_documents(
    read: Callable[[str], bytes | None], root: Path, revision: str | None, mistakes: Mistakes
) -> list[Document]:
    """The user's file and then the repository's, as far as they exist and parse."""
    documents = []
    try:
        if (data := read_bytes(config_dir() / FILE_NAME)) is not None:
            documents.append(parse(data, name=str(config_dir() / FILE_NAME), folder=config_dir()))
    except ConfigError as error:
        mistakes.say(str(error))
    try:
        if root.resolve() != config_dir().resolve() and (data := read(FILE_NAME)) is not None:
            documents.append(repository_document(data, root, revision))
    except ConfigError as error:
        mistakes.say(str(error))
    return documents
