"""The files that a linter takes for its own settings or plugins. Many tools run those as code."""

from __future__ import annotations

import re

WITHHELD = "a linter could load it as its own settings or code, so it was withheld"

_FOLDERS = ("node_modules", "site-packages", "__pypackages__")
#: Nothing loads settings from here, and some analyzers are made for what it holds.
_WORKFLOWS = (".github/workflows/", ".github/actions/")
_NAME = re.compile(
    r"""
      .+\.(?:config|conf)\.(?:[cm]?[jt]s|json|ya?ml)        # eslint.config.js and its like
    | (?:ts|js)config.*\.json | (?:package|composer|deno|biome|tslint|pyrightconfig)\.jsonc?
    | (?:pyproject|ruff|pylintrc|cargo|clippy|rust-toolchain|staticcheck|revive|gitleaks)\.toml
    | setup\.cfg | (?:tox|mypy)\.ini | (?:pylint|shellcheck)rc | (?:site|user)customize\.py | .+\.pth
    | (?:phpstan|psalm|phpcs|trivy|sgconfig|detekt|brakeman|analysis_options)\.(?:dist\.)?(?:neon|xml|ya?ml)
      (?:\.dist)?
    | gemfile | rakefile | (?:gnu)?makefile | build\.rs | rust-toolchain | .+\.gradle(?:\.kts)? | pom\.xml
    """,
    re.VERBOSE | re.DOTALL,
)


def steers_analyzers(path: str) -> bool:
    """Whether a file is hidden, in a folder of installed packages, or named as a known tool's settings."""
    path = path.lower()
    if path.startswith(_WORKFLOWS):
        path = path.removeprefix(".")
    parts = path.split("/")
    return any(part.startswith(".") or part in _FOLDERS for part in parts) or bool(_NAME.fullmatch(parts[-1]))
