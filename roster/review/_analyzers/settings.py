"""The settings of linters: the base's count, where they are data. The change's own never do."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Container, Iterable

from .._diff.text import decode_file
from .._git.change import Change
from .._git.files import MAX_FILE_BYTES, is_plain_path
from .sources import load_sources

_PACKAGE_FOLDERS = ("node_modules", "site-packages", "__pypackages__")
#: Nothing loads settings from here, and some analyzers are made for what it holds.
_WORKFLOWS = (".github/workflows/", ".github/actions/")
_SETTINGS = re.compile(
    r"""
      .+\.(?:config|conf)\.(?:[cm]?[jt]s|json|ya?ml)        # eslint.config.js and its like
    | (?:ts|js)config.*\.json | (?:package|composer|deno|biome|tslint|pyrightconfig)\.jsonc?
    | (?:pyproject|ruff|pylintrc|cargo|clippy|rust-toolchain|staticcheck|revive|gitleaks)\.toml
    | setup\.cfg | (?:tox|mypy)\.ini | (?:pylint|shellcheck)rc | (?:site|user)customize\.py | .+\.pth
    | (?:phpstan|psalm|phpcs|trivy|sgconfig|detekt|brakeman|analysis_options)\.(?:dist\.)?(?:neon|xml|ya?ml)
      (?:\.dist)?
    | go\.work
    | gemfile | rakefile | (?:gnu)?makefile | build\.rs | rust-toolchain | .+\.gradle(?:\.kts)? | pom\.xml
    """,
    re.VERBOSE | re.DOTALL,
)

#: Settings that are data, with the keys by which they would load code: perhaps a file of the change.
_DATA = {
    ".oxlintrc.json .oxlintrc.jsonc": "jsPlugins",
    "biome.json biome.jsonc": "plugins",
    ".eslintrc.json .eslintrc.yml .eslintrc.yaml": "plugins parser processor",
    ".stylelintrc.json": "plugins customSyntax processors",
    ".markdownlint.json .markdownlint.jsonc .markdownlint.yaml .markdownlint.yml": "",
    "ruff.toml .ruff.toml .bandit .semgrepignore": "",
    ".flake8 .pylintrc pylintrc pyproject.toml setup.cfg tox.ini": (
        "init-hook init_hook load-plugins load_plugins local-plugins"
    ),
    ".golangci.yml .golangci.yaml .golangci.toml .golangci.json": "custom",
    "staticcheck.conf .shellcheckrc shellcheckrc .hadolint.yaml .hadolint.yml": "",
    ".rubocop.yml": "require plugins inherit_from inherit_gem",
    ".swiftlint.yml": "parent_config child_config",
    ".clang-tidy": "ExtraArgs ExtraArgsBefore",
}
_LOADING_KEYS = {name: keys.split() for names, keys in _DATA.items() for name in names.split()}
#: Go's tools load no package without these. They are also what some analyzers check, so the change's win.
_MANIFESTS = ("go.mod", "go.sum")
#: These also say how to build the project, which a launcher such as `uv run` would then do.
_SHARED = ("pyproject.toml", "setup.cfg", "tox.ini")
_SECTION = re.compile(r"^(?=\[\[?[A-Za-z])", re.MULTILINE)
_LINTERS_SECTION = re.compile(r"\[+(?:tool[.:])?(?:ruff|bandit|flake8|pylint|pycodestyle)\b")
_EXTENDS = re.compile(
    r"""(?<![\w-])extends?["']?[ \t]*[:=](\s*\[[^\]]*\]|(?:\s*\n[ \t]*-.*)+|[ \t]*(?:"[^"]*"|.*))"""
)
_REFERENCE = re.compile(r"""[^\s"'\[\],-][^\s"'\[\],]*""")
#: A tool that mends the copy has nothing left to report.
_FIXES = re.compile(r"""(?<![\w-])(fix(?:-only)?["']?[ \t]*[:=][ \t]*)true""")
_DEEPEST = 8


def why_withheld(path: str, settings: Container[str]) -> str | None:
    """Many linters run their settings as code, so hidden files, packages and known settings are kept away."""
    if not is_plain_path(path):
        return "its path leads out of the project"
    folded = path.lower()
    *_, name = parts = (folded.removeprefix(".") if folded.startswith(_WORKFLOWS) else folded).split("/")
    is_hidden = any(part.startswith(".") or part in _PACKAGE_FOLDERS for part in parts)
    is_settings = _SETTINGS.fullmatch(name) or name in _LOADING_KEYS or path in settings
    if is_hidden or (is_settings and name not in _MANIFESTS):
        return "a linter could load it as its own settings or code, so it was withheld"
    return None


def settings_for(change: Change, paths: Iterable[str]) -> dict[str, str]:
    """The base's settings for these files that are safe to put beside them. This blocks."""
    settings: dict[str, str] = {}
    for path, text in read_base(change, above(paths, (*_LOADING_KEYS, *_MANIFESTS))).items():
        if (name := posixpath.basename(path)) in _MANIFESTS:
            settings[path] = text
        else:
            settings |= _as_data(change, path, text, _LOADING_KEYS[name], _DEEPEST) or {}
    return settings


def _as_data(change: Change, path: str, text: str, keys: list[str], depth: int) -> dict[str, str] | None:
    """The file with those that it extends, or ``None`` if any of them loads code or is not in the base."""
    if posixpath.basename(path) in _SHARED:
        text = "".join(filter(_LINTERS_SECTION.match, _SECTION.split(text)))
    loads = (
        re.search(rf"""^[^#\n]*?(?<![\w-]){key}["']?[ \t]*[:=\].]""", text, re.MULTILINE) for key in keys
    )
    if not text or not depth or "<%" in text or any(loads):
        return None
    files = {path: _FIXES.sub(r"\1false", text)}
    references = (
        each for value in _EXTENDS.findall(text) for each in _REFERENCE.findall(value.split("#")[0])
    )
    for reference in references:
        if reference.startswith("eslint:"):
            continue
        other = beside(path, reference)
        found = read_base(change, [other]) if other.endswith((".json", ".jsonc", ".toml", ".yml")) else {}
        if not found or not (more := _as_data(change, other, found[other], keys, depth - 1)):
            return None
        files |= more
    return files


def beside(path: str, relative: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), relative))


def above(paths: Iterable[str], names: Iterable[str]) -> list[str]:
    """Where files of these names could apply to the paths, the nearest first."""
    folders: dict[str, None] = {}
    for path in filter(is_plain_path, paths):
        while path and (path := posixpath.dirname(path)) not in folders:
            folders[path] = None
    return [posixpath.join(folder, name) for folder in folders for name in names]


def read_base(change: Change, paths: Iterable[str]) -> dict[str, str]:
    """The text of these files before the change, or before the one that it is a fix of. This blocks."""
    change, wanted = change._original or change, set(filter(is_plain_path, paths))
    if change._new and change._before:
        found = change._before.read(wanted, MAX_FILE_BYTES, links=True)
        return {path: decode_file(data) for path, data in found.items()}
    # A bare diff may be applied on disk already.
    edited = [file for file in change.files if file.path in wanted]
    found = change._read_settings(wanted.difference(file.path for file in edited))
    sources, _ = load_sources(change, (file for file in edited if not file.old_path))
    undone = {source.path: source.before.text for source in sources if source.before}
    return {path: decode_file(data) for path, data in found.items()} | undone
