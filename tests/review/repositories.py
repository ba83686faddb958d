"""Real git repositories for tests, made without the user's settings."""

import os
import subprocess
from pathlib import Path

import pytest


class Repository:
    def __init__(self, root, *init_options):
        self.root = Path(root)
        self.root.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=main", *init_options)

    def git(self, *arguments, check=True):
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        done = subprocess.run(["git", *identity, *arguments], cwd=self.root, env=env, capture_output=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def write(self, files):
        """Write each file, or delete it if its content is None."""
        for name, content in files.items():
            path = self.root / name
            if content is None:
                path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.encode() if isinstance(content, str) else content)

    def commit(self, files=None, message="Change"):
        self.write(files or {})
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD").decode().strip()


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "repository")


def new_files(files):
    """A diff that adds these files."""
    parts = []
    for path, text in files.items():
        lines = text.removesuffix("\n").split("\n")
        parts.append(f"diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n")
        parts.append(f"@@ -0,0 +1,{len(lines)} @@\n" + "".join(f"+{line}\n" for line in lines))
    return "".join(parts)


def counts(files):
    return {file.path: (file.added, file.removed) for file in files}
