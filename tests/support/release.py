"""The released commit, unpacked beside the working tree, and real processes of either one.

Import the ``release`` fixture. Its processes use this environment's interpreter and libraries, and inherit
the test's private home. ``CURRENT`` starts the working tree's in the same way.
"""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support import needs

COMMIT = "bddb0a5"


class Version:
    """A tree of roster's source. ``arguments`` are Python's: a script, or ``"-m", "roster", "status"``."""

    def __init__(self, root):
        self.root = root

    def run(self, *arguments, cwd, status=0, **env):
        """What it printed, once it has ended with this status."""
        done = subprocess.run(**self._options(arguments, cwd, env), capture_output=True)
        assert done.returncode == status, f"status {done.returncode}:\n{done.stdout}\n{done.stderr}"
        return done.stdout

    @contextmanager
    def start(self, *arguments, cwd, **env):
        """A process with text pipes, and stderr on its stdout. It is killed when the block ends."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(**self._options(arguments, cwd, env), **pipes, bufsize=1) as process:
            try:
                yield process
            finally:
                process.kill()

    def _options(self, arguments, cwd, env):
        # The safe path keeps a checkout in the working folder from being imported in place of this tree.
        own = {"PYTHONPATH": str(self.root), "PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1"}
        own["PYTHONDONTWRITEBYTECODE"] = ""  # compiling at each start would take most of the time
        argv = [sys.executable, *map(str, arguments)]
        return {"args": argv, "cwd": cwd, "env": os.environ | own | env, "text": True}


CURRENT = Version(Path(__file__).parents[2])


def git(*arguments):
    """Git's output in this checkout, or ``None`` if it fails, as it does where the history is missing."""
    done = subprocess.run(["git", *arguments], cwd=CURRENT.root, capture_output=True)
    return done.stdout if done.returncode == 0 else None


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent
    root = folder / f"release-{COMMIT}"
    if not root.exists():
        if (archive := git("archive", COMMIT)) is None:
            needs.missing(f"the released commit {COMMIT} is not in this checkout: git fetch --unshallow")
        draft = Path(tempfile.mkdtemp(dir=folder))
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extraction_filter = getattr(tarfile, "data_filter", None)  # new in Python 3.11.4
            files.extractall(draft)
        with suppress(OSError):  # another worker was first
            draft.rename(root)
    return Version(root)
