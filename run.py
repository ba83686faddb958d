#!/usr/bin/env python3
"""Run roster, or its tests, from a checkout. It needs only Python and git, and sets up .venv by itself.

python3 run.py review ...    any roster command
python3 run.py test ...      the tests; further arguments go to pytest
python3 run.py exec ...      any program of the development environment, such as ruff or mypy
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
TOOLS = ROOT / ".tools" / "uv"
UV = "uv>=0.9"


def own_uv() -> str:
    """A uv of our own, since the machine's may be missing or too old for the lock file."""
    programs = TOOLS / ("Scripts" if os.name == "nt" else "bin")
    if not shutil.which("uv", path=programs):
        print("Setting up a virtual environment. This happens once.", file=sys.stderr)
        venv.create(TOOLS, with_pip=True, clear=True)
        subprocess.run([programs / "python", "-m", "pip", "install", "--quiet", UV], check=True)
    return str(programs / "uv")


def main(arguments: list[str]) -> int:
    if not arguments:
        print(__doc__, file=sys.stderr)
        return 2
    if sys.version_info < (3, 11):  # noqa: UP036 - this file is run before anything has checked
        print("roster needs Python 3.11 or later.", file=sys.stderr)
        return 2
    try:
        uv = own_uv()
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"Could not set up {TOOLS}: {error}", file=sys.stderr)
        return 2
    run = [uv, "run", "--quiet", "--locked", "--project", str(ROOT), "--python", sys.executable]
    if arguments[0] == "test":
        os.chdir(ROOT)
        command = [*run, "pytest", "--numprocesses", "auto", "--dist", "worksteal", *arguments[1:]]
    elif arguments[0] == "exec":
        command = [*run, *arguments[1:]]
    else:
        command = [*run, "--no-default-groups", "roster", *arguments]
    os.environ.pop("VIRTUAL_ENV", None)
    if os.name == "nt":
        return subprocess.call(command)
    os.execv(uv, command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
