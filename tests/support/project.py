"""A repository to run the ``roster`` command in."""

import subprocess
from collections import namedtuple

import pytest

from roster._base.folders import config_dir
from roster.cli import main

Result = namedtuple("Result", "status out err")


class Project:
    def __init__(self, root, capsys):
        self.root = root
        self.file = root / "roster.toml"
        self._capsys = capsys

    def write(self, text, *, trust=False):
        self.file.write_bytes(text if isinstance(text, bytes) else text.encode())
        if trust:
            assert self.run("trust").status == 0
        return self.file

    def write_user(self, text):
        config_dir().mkdir(parents=True, exist_ok=True)
        (config_dir() / "roster.toml").write_text(text)

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        done = subprocess.run(["git", *identity, *arguments], cwd=self.root, check=True, capture_output=True)
        return done.stdout.decode().strip()

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", "Change")
        return self.git("rev-parse", "HEAD")

    def run(self, *arguments):
        status = main([str(argument) for argument in arguments])
        return Result(status, *self._capsys.readouterr())


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    project = Project(tmp_path.resolve() / "project", capsys)
    project.root.mkdir()
    project.git("init")
    monkeypatch.chdir(project.root)
    return project
