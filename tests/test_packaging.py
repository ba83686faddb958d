"""A wheel and a git URL each give a whole `roster` that works outside the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import needs

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.timeout(300)


def run(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def uv():
    return os.environ.get("UV") or needs.program("uv", install="run the tests with `python3 run.py test`")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The working tree as a repository of its own, so that uncommitted changes are tested too."""
    folder = tmp_path_factory.mktemp("clone")
    for name in ("roster", "actors", "events"):
        shutil.copytree(
            ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    run("git", "init", "-q", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run(
        "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "all", cwd=folder
    )
    return folder


@pytest.fixture(scope="module")
def wheel(uv, clone, tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    run(uv, "build", "--python", sys.executable, "--out-dir", out, clone)  # by way of the sdist
    (built,) = out.glob("*.whl")
    return built


def test_the_wheel_holds_every_module_lens_and_page_under_one_name(wheel):
    expected = {
        (path if package == "roster" else "roster" / path).as_posix()
        for package in ("roster", "actors", "events")
        for folder, _, names in os.walk(ROOT / package)
        for name in names
        if "__pycache__" not in (path := Path(folder, name).relative_to(ROOT)).parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_no_folder_of_the_source_holds_more_than_twenty_files():
    folders = (each for package in ("roster", "actors", "events") for each in os.walk(ROOT / package))
    assert [folder for folder, _, names in folders if len(names) > 20 and "__pycache__" not in folder] == []


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_readmes_review(source, uv, clone, request, tmp_path):
    requirement = request.getfixturevalue("wheel") if source == "wheel" else f"git+{clone.as_uri()}"
    run(uv, "venv", "--python", sys.executable, tmp_path / "env")
    run(uv, "pip", "install", "--python", tmp_path / "env", requirement, cwd=tmp_path)
    (tmp_path / "examples").mkdir()
    shutil.copy(ROOT / "examples" / "change.diff", tmp_path / "examples")
    arguments = re.search(r"^python3 run\.py (review .*)$", (ROOT / "README.md").read_text(), re.M)[1]

    result = run(tmp_path / "env" / "bin" / "roster", *shlex.split(arguments, comments=True), cwd=tmp_path)

    assert "Undefined name `remaining`" in result.stdout
    assert "ruff takes analyzer for the diff · security lens" in result.stderr
