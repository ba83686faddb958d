"""``roster trust``."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from ..._base.valkey import without_password
from ...config._internal import (
    FILE_NAME,
    Document,
    Key,
    dotted,
    grant,
    guarded,
    is_trusted,
    project_root,
    repository_document,
    revoke,
    validate,
    working_tree,
)
from ...events import printable
from ...models._internal import SECRET_NAME
from .._usage import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rev", metavar="REV", help="the file as it is in this commit, such as a review's base"
    )
    action = parser.add_mutually_exclusive_group()
    action.add_argument(
        "--dry-run", action="store_true", help="show what would be allowed, and record nothing"
    )
    action.add_argument(
        "--revoke", action="store_true", help="forget every version of this repository's file"
    )


def run(args: argparse.Namespace) -> int:
    root = project_root()
    if args.revoke:
        if args.rev is not None:
            raise UsageError("--revoke forgets every version, so it takes no --rev")
        print("No version is trusted any more." if revoke(root) else "No version was trusted.")
        return 0
    document = _document(root, args.rev)
    validate(document)
    lines = [line for key, value in guarded(document) for line in _lines(key, value)]
    if not lines:
        print(printable(f"{document.name} runs no program and names no server, so it needs no trust."))
        return 0
    for line in (f"{document.name} sets:", *lines):
        print(printable(line))
    if args.dry_run:
        print("It is trusted." if is_trusted(document) else "It is not trusted.")
    else:
        grant(document)
        print(printable(f"Trusted, for {root}. Any edit needs `roster trust` again."))
    return 0


def _document(root: Path, revision: str | None) -> Document:
    data = working_tree(root)(FILE_NAME) if revision is None else _committed(root, revision)
    if data is None:
        where = f"in {root} (`roster init` writes one)" if revision is None else f"at {revision}"
        raise UsageError(f"there is no {FILE_NAME} {where}")
    return repository_document(data, root, revision)


def _committed(root: Path, revision: str) -> bytes | None:
    """Read just as a review reads it, so that what is trusted is what will be used."""
    from ...review import DiffError
    from ...review._internal import committed_setting

    if not (root / ".git").exists():
        raise UsageError(f"--rev needs a git repository, and {root} is not in one")
    try:
        return committed_setting(root, revision, FILE_NAME)
    except DiffError as error:
        raise UsageError(str(error)) from None


def _lines(key: Key, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _lines((*key, name), inner)
    else:
        shown = _without_keys(str(key[-1]), value)
        yield f"  {dotted(key)} = {json.dumps(shown, ensure_ascii=False, default=str)}"


def _without_keys(name: str, value: object) -> object:
    """CI logs keep this output. A ``${VAR}`` is shown, as the user must see which variables are sent away."""
    if not isinstance(value, str) or "${" in value:
        return value
    if SECRET_NAME.search(name):
        return "***"
    return without_password(value) if "://" in value else value
