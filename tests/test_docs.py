"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/*.md")])
BLOCK = re.compile(r"^(<!-- compile only -->\s*\n)?```python\n(.*?)^```", re.M | re.S)


def examples():
    for page in PAGES:
        for number, (compile_only, code) in enumerate(BLOCK.findall(page.read_text()), 1):
            yield pytest.param(code, bool(compile_only), id=f"{page.name}-{number}")


@pytest.mark.parametrize(("code", "compile_only"), list(examples()))
def test_an_example_runs(code, compile_only, tmp_path):
    if compile_only:  # it needs a key or a server, so only its syntax and its imports from roster are checked
        compile(code, "example", "exec", flags=0x2000)  # top-level await
        code = "\n".join(re.findall(r"^from roster\S* import (?:\([^)]*\)|.*)$", code, re.M))
    (tmp_path / "example.py").write_text(code)
    result = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(), flags=re.M | re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name}" not in readme] == []


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_files_that_a_page_names_exist(page):
    paths = re.findall(r"`((?:roster|events|actors|tests)/[\w/.]*)`", (ROOT / page).read_text())
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
