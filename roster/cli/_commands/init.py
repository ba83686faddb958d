"""``roster init``."""

from __future__ import annotations

import argparse
from importlib.resources import files

from ..._base.folders import config_dir
from ...config._internal import FILE_NAME, grant, project_root, repository_document
from ...events import printable
from .._usage import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--user", action="store_true", help="write your own file, which every repository uses"
    )


def run(args: argparse.Namespace) -> int:
    folder = config_dir() if args.user else project_root()
    path = folder / FILE_NAME
    starter = files("roster.config").joinpath("starter.toml").read_bytes()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(starter)
    except FileExistsError:
        raise UsageError(f"{path} already exists, and is left as it is") from None
    if args.user:
        print(printable(f"Wrote {path}."))
        print("Add your models to it, then run `roster check`.")
    else:
        grant(repository_document(starter, folder))
        print(printable(f"Wrote {path}, and trusted it."))
        print("Add your models to it, then run `roster trust` and `roster check`.")
    return 0
