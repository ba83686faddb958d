"""What a repository's ``.roster/`` folder adds to a review: lenses, rules and dismissed findings."""

from __future__ import annotations

import re
from pathlib import PurePosixPath

import attrs

from .._base.errors import ConfigError
from ._change import Change
from ._diff_text import decode, split_lines
from ._diff_types import FileDiff
from ._fingerprints import FINGERPRINT
from ._lenses import Lens, built_in_lenses, read_lens

FOLDER = ".roster"
MAX_SETTINGS_BYTES = 64 * 1024

_LENS = re.compile(r"\.roster/lenses/(?:.+/)?(?!readme\.)[^/.][^/]*\.md")
_RULES = re.compile(r"\.roster/rules(?:/.+)?\.md")
_DISMISSED = re.compile(r"\.roster/dismissed(?:\.txt)?")


@attrs.frozen
class Project:
    """``lenses`` has the built-in ones too. A rule is a lens whose text every lens is given."""

    lenses: dict[str, Lens]
    rules: tuple[Lens, ...]
    dismissed: tuple[str, ...]
    unused: tuple[str, ...]


def read_project(change: Change) -> Project:
    """Read the folder as it is in the change's base."""
    lenses, rules, dismissed, unused = built_in_lenses(), [], [], []
    paths = change._list_settings(FOLDER)
    found = change._read_settings(paths)
    for path in paths:
        name = path.lower()
        if not any(kind.fullmatch(name) for kind in (_LENS, _RULES, _DISMISSED)):
            if name.endswith((".md", ".md.txt")) and not name.endswith("/readme.md"):
                unused.append(path)
        elif (data := found.get(path)) is None:
            raise ConfigError(f"{path} cannot be read: it must be a file inside the repository")
        elif _DISMISSED.fullmatch(name):
            dismissed += _fingerprints(path, data)
        elif len(data) > MAX_SETTINGS_BYTES:
            raise ConfigError(f"{path} is over {MAX_SETTINGS_BYTES // 1024} KiB, too long for a prompt")
        elif _LENS.fullmatch(name):
            lens = read_lens(PurePosixPath(name).stem.replace(" ", "-"), data, where=path)
            lenses[lens.name] = lens
        elif decode(data).strip():
            rules.append(read_lens("rules", data, where=path))
    return Project(lenses, tuple(rules), tuple(dismissed), tuple(unused))


def steers_reviews(path: str) -> bool:
    """Whether the file is one from which reviews take their settings."""
    return path.lower() == "roster.toml" or path.lower().partition("/")[0] == FOLDER


def settings_set_by(change: Change) -> list[str]:
    """The settings that a bare diff edits, and that on disk are already as it leaves them."""
    edited = {file.path: file for file in change.files if steers_reviews(file.path)}
    after, on_disk = change.read(edited), change._read_settings(edited)

    def is_applied(file: FileDiff) -> bool:
        if file.path not in on_disk:
            return file.status == "deleted"
        return file.path in after and split_lines(after[file.path]) == split_lines(decode(on_disk[file.path]))

    return [path for path, file in edited.items() if is_applied(file)]


def _fingerprints(path: str, data: bytes) -> list[str]:
    found = []
    for number, line in enumerate(decode(data).splitlines(), 1):
        if words := line.partition("#")[0].split():
            if not FINGERPRINT.fullmatch(word := words[0].lower()):
                raise ConfigError(
                    f"{path}, line {number}: {words[0][:40]!r} is not a fingerprint "
                    "(copy one from a report, or start a comment with #)"
                )
            found.append(word)
    return found
