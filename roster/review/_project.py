"""What a project adds to a review: the lenses, rules and dismissals in ``.roster/``, and a baseline."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path, PurePosixPath

import attrs

from .._base.errors import ConfigError
from .._base.text import decode
from ._diff.text import decode_file, split_lines
from ._diff.values import FileDiff
from ._git.change import Change
from ._git.command import Git
from ._git.files import MAX_FILE_BYTES, StoredFiles
from ._git.revisions import commit_id
from ._lens import Lens, built_in_lenses, read_lens
from ._prose import listed
from ._report import FINGERPRINT, VERSION, Report

FOLDER = ".roster"
MAX_SETTINGS_BYTES = 64 * 1024
MAX_BASELINE_BYTES = 64 * 2**20

_LENS = re.compile(r"\.roster/lenses/(?:.+/)?(?!readme\.)[^/.][^/]*\.md")
_RULES = re.compile(r"\.roster/rules(?:/.+)?\.md")
_DISMISSED = re.compile(r"\.roster/dismissed(?:\.txt)?")
_PROSE = re.compile(
    r"\.(?:md|markdown|rst|adoc|txt)$"
    r"|(?:^|/)(?:readme|licen[cs]e|copying|notice|authors|contributors|changelog|changes|history|news)$"
)
_READ_BY_TOOLS = re.compile(r"(?:requirements|constraints|cmakelists|robots).*\.txt$")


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
            lens = read_lens(PurePosixPath(name).stem.replace(" ", "-"), decode(data), where=path)
            lenses[lens.name] = lens
        elif (text := decode(data)).strip():
            rules.append(read_lens("rules", text, where=path))
    return Project(lenses, tuple(rules), tuple(dismissed), tuple(unused))


def steers_reviews(path: str) -> bool:
    """Whether the file is one from which reviews take their settings."""
    return path.lower() == "roster.toml" or path.lower().partition("/")[0] == FOLDER


def is_documentation(file: FileDiff) -> bool:
    """Whether the file is prose that nothing runs, and was so before the change."""
    paths = [path.lower() for path in (file.path, file.old_path) if path]
    is_prose = all(_PROSE.search(path) and not _READ_BY_TOOLS.search(path) for path in paths)
    return is_prose and not (file.symlink or any(map(steers_reviews, paths)))


def steering_itself(change: Change) -> list[str]:
    """The gap of a bare diff or a staged change that edits settings, and finds them so on disk."""
    if change._settings is None or not (change._new is None or change._is_staged):
        return []
    steering = (file for file in change.files if steers_reviews(file.path))
    edited = {file.path: file for file in steering if change._reads_toml or "/" in file.path}
    after, on_disk = change.read(edited), change._read_settings(edited)

    def is_applied(path: str) -> bool:
        if path not in on_disk:
            return edited[path].status == "deleted"
        return path in after and split_lines(after[path]) == split_lines(decode_file(on_disk[path]))

    paths = listed(filter(is_applied, edited))
    what, advice = "diff", "review it as BASE...HEAD, or in a checkout of its base"
    if change._is_staged:
        what, advice = "staged change", "review it as a commit, for which the base's settings count"
    return (
        [f"The {what} edits {paths}, and so chose the settings of its own review: {advice}"] if paths else []
    )


def notes_on_settings(change: Change, project: Project) -> list[str]:
    notes = []
    paths = (path for file in change.files for path in (file.path, file.old_path) if path)
    if edited := listed(dict.fromkeys(filter(steers_reviews, paths))):
        if change.base:
            notes.append(
                f"The change edits {edited}. A change cannot choose its own reviewers, so the base's "
                "settings were used. Executors in a repository's roster.toml also need `roster trust`."
            )
        else:
            notes.append(
                f"The change edits {edited}, and this review took its settings from the files on disk."
            )
    if project.unused:
        notes.append(
            f"Not used: {listed(project.unused)}. A lens is .roster/lenses/NAME.md, and rules are "
            ".roster/rules.md or .roster/rules/NAME.md."
        )
    return notes


def lens_names(root: Path) -> list[str]:
    """The lenses that a review of the working tree at ``root`` could choose."""
    return list(read_project(Change.from_diff(b"", cwd=root)).lenses)


def read_setting(change: Change, path: str) -> bytes | None:
    """A file that steers the review of ``change``, from where that review takes it."""
    return change._read_settings([path]).get(path)


def committed_setting(root: Path, revision: str, path: str) -> bytes | None:
    """The same file, as a review whose base is ``revision`` would read it."""
    git = Git.find(root)
    return StoredFiles(git, commit_id(git, revision)).read([path], MAX_FILE_BYTES + 1, links=True).get(path)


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


def baseline_fingerprints(baseline: Report | bytes | str | os.PathLike[str] | None) -> list[str]:
    """The findings that an earlier report accepted. One that was refuted or had no place excuses nothing."""
    if baseline is None:
        return []
    if isinstance(baseline, Report):
        return _accepted(baseline.to_json(), "the baseline")
    name = "the baseline" if isinstance(baseline, bytes) else f"the baseline {os.fspath(baseline)}"
    data = baseline if isinstance(baseline, bytes) else read_report_file(Path(baseline), name)
    try:
        return _accepted(json.loads(decode(data)), name)
    except ConfigError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ConfigError(f"{name} is not a report: write one with `roster review --format json`") from None


def read_report_file(path: Path, name: str) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BASELINE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{name} cannot be read: {error.strerror}") from None
    if len(data) > MAX_BASELINE_BYTES:
        raise ConfigError(f"{name} is over {MAX_BASELINE_BYTES // 2**20} MiB")
    return data


def _accepted(report: dict[str, object], name: str) -> list[str]:
    version, findings = report["version"], report["findings"]
    if not isinstance(findings, list) or not isinstance(version, int):
        raise TypeError
    if version > VERSION:
        raise ConfigError(f"{name} has version {version}, and this roster reads {VERSION}: upgrade roster")
    return [
        place["fingerprint"]
        for finding in findings
        if finding.get("verification") != "refuted"
        and (
            finding.get("in_diff", True)
            or finding.get("verification") == "confirmed"
            or finding.get("blocking")
            or finding.get("known")
        )
        for place in (finding, *finding.get("also_at", ()))
        if FINGERPRINT.fullmatch(place["fingerprint"])
    ]
