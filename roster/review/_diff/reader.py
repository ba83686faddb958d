"""The diff reader. It works on bytes, because one diff can hold files in several encodings."""

from __future__ import annotations

import re
from typing import IO

import attrs

from .messages import messages_in
from .notices import OPENINGS, binary, notice
from .paths import file_path, path_text, side, split_names, unquote
from .text import decode_lines, narrow
from .values import SUBMODULE_MODE, DiffError, FileDiff, Hunk, Status

MAX_BYTES = 64 * 2**20
MAX_LINES = 4_000_000
MAX_FILES = 100_000

_HUNK = re.compile(rb"@@ -(\d{1,10})(?:,(\d{1,10}))? \+(\d{1,10})(?:,(\d{1,10}))? @@ ?(.*)")
_MARKED = re.compile(rb"[ +-]*")
_EXTENDED_HEADER = re.compile(
    rb"(old mode|new mode|deleted file mode|new file mode|(?:rename|copy) (?:from|to)"
    rb"|(?:dis)?similarity index|index) (.+)"
)
_SUBMODULE_LOG = re.compile(rb"Submodule (.+) [0-9a-f]{7,64}\.{2,3}[0-9a-f]{7,64}(?: \([a-z ]+\))?:?")
_COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]")
# Inside a plain diff every line starts with a marker, so escape codes that a file holds are kept.
_COLOURED_LINE = re.compile(rb"^\x1b\[[0-9;]*m", re.MULTILINE)
_OPENINGS = (b"diff --", b"--- ", b"@@ -", b"* Unmerged", b"Submodule ", b"Index: ", *OPENINGS)
_INDEX = re.compile(rb"Index: (.+?)(?:[ \t]\((added|deleted)\))?")
_MAIL_SIGNATURE = b"--"


def read_diff(file: IO[bytes]) -> bytes:
    """Read a diff from an open file, and stop as soon as it is past the limit."""
    data = file.read(MAX_BYTES + 1)
    _check_limit(len(data), MAX_BYTES, f"{MAX_BYTES >> 20} MiB")
    return data


def parse_diff(diff: bytes | str) -> tuple[FileDiff, ...]:
    """Read a unified diff, from git or another tool, in linear time.

    Blank input is an empty change. ``DiffError`` is raised for other input that holds no diff, for a
    damaged diff, and past 64 MiB, 4,000,000 lines or 100,000 files.
    """
    return parse_with_message(diff)[0]


def parse_with_message(diff: bytes | str) -> tuple[tuple[FileDiff, ...], str]:
    """The files of a diff, and the commit messages that came with it."""
    data = _clean(_encoded(diff) if isinstance(diff, str) else diff)
    if not data.strip():
        return (), ""
    files = _Reader(data).files()
    if not files:
        raise DiffError("the input holds no unified diff: make one with `git diff` or `diff -u`")
    return files, messages_in(data)


def _check_limit(size: int, limit: int, words: str) -> None:
    if size > limit:
        raise DiffError(f"the diff is over the limit of {words}: review the change in parts")


def _encoded(diff: str) -> bytes:
    try:
        return diff.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return diff.encode(errors="replace")


def _clean(diff: bytes) -> bytes:
    _check_limit(len(diff), MAX_BYTES, f"{MAX_BYTES >> 20} MiB")
    data = narrow(diff)
    if b"\n" not in data:
        data = data.replace(b"\r", b"\n")
    _check_limit(data.count(b"\n"), MAX_LINES, f"{MAX_LINES:,} lines")
    if b"\x1b" in data and _COLOURED_LINE.search(data):
        data = _COLOUR.sub(b"", data)
    return data


class _Reader:
    """A cursor over the lines. Text between files, such as a mail's headers, is passed over."""

    def __init__(self, data: bytes) -> None:
        self._lines = data.removesuffix(b"\n").split(b"\n")
        if b"\r" in data:
            self._lines = [line.rstrip(b"\r") for line in self._lines]
        self._markers = bytes([line[0] if line else 0 for line in self._lines])
        self._at = 0
        self._files: list[FileDiff] = []
        self._from_git = data.startswith(b"diff --git ") or b"\ndiff --git " in data

    def files(self) -> tuple[FileDiff, ...]:
        while self._at < len(self._lines):
            if not self._lines[self._at].startswith(_OPENINGS):
                self._at += 1
            elif file := self._next_file():
                self._add(file)
        return tuple(self._files)

    def _peek(self, ahead: int = 0) -> bytes:
        at = self._at + ahead
        return self._lines[at] if at < len(self._lines) else b""

    def _damaged(self, problem: str) -> DiffError:
        return DiffError(f"line {min(self._at + 1, len(self._lines))} of the diff: {problem}")

    def _add(self, file: FileDiff) -> None:
        if self._files and self._files[-1].path == file.path and _is_repeated(self._files[-1], file):
            return
        if self._files and _changes_type(self._files[-1], file):
            file = _joined(self._files.pop(), file)
        self._files.append(file)
        _check_limit(len(self._files), MAX_FILES, f"{MAX_FILES:,} files")

    def _next_file(self) -> FileDiff | None:
        line = self._peek()
        if line.startswith(b"diff --git "):
            return self._git_file()
        if self._at_names():
            return self._plain_file()
        if line.startswith((b"diff --cc ", b"diff --combined ", b"* Unmerged path ")):
            raise self._damaged("a merge's combined diff cannot be read: use `git diff COMMIT^ COMMIT`")
        if _HUNK.match(line):
            raise self._damaged("this hunk belongs to no file")
        self._at += 1
        if submodule := _SUBMODULE_LOG.fullmatch(line):
            return FileDiff(path=unquote(submodule[1]), new_mode=SUBMODULE_MODE, added=1, removed=1)
        if (index := _INDEX.fullmatch(line)) and self._peek().startswith(b"===="):
            return self._indexed_file(unquote(index[1]), deleted=index[2] == b"deleted")
        # Between the files of git there are commit messages, which can say anything.
        return None if self._from_git else notice(line)

    def _indexed_file(self, path: str, *, deleted: bool) -> FileDiff | None:
        """The file under a heading of Subversion, if no diff of it follows."""
        self._at += 1
        if self._peek().startswith(b"Cannot display: "):
            return binary(path)
        if self._peek().strip() and not self._peek().startswith(b"Index: "):
            return None
        return FileDiff(path=path, status="deleted" if deleted else "modified", omitted=True)

    def _at_names(self) -> bool:
        return self._peek().startswith(b"--- ") and self._peek(1).startswith(b"+++ ")

    def _names(self) -> tuple[str, str, Status]:
        (old, was_there), (new, is_there) = side(self._peek()[4:]), side(self._peek(1)[4:])
        self._at += 2
        if was_there == is_there:
            return old, new, "modified"
        return old, new, "added" if is_there else "deleted"

    def _plain_file(self) -> FileDiff:
        old, new, status = self._names()
        file = FileDiff(path=file_path(old, new), status=status)
        if not self._peek() and self._peek(1).startswith(b"Property changes on: "):
            return file
        return self._with_hunks(file)

    def _git_file(self) -> FileDiff:
        names = split_names(self._peek().removeprefix(b"diff --git "))
        if names is None:
            raise self._damaged("the header does not name two files")
        self._at += 1
        headers = {}
        while header := _EXTENDED_HEADER.fullmatch(self._peek()):
            headers[header[1].decode()] = header[2]
            self._at += 1
        # A terminal pads every line. Where it has not, a space at the end of a name is the name's own.
        if headers.get("similarity index", b"").endswith(b" "):
            headers = {name: value.rstrip(b" ") for name, value in headers.items()}
        if self._at_names():
            old, new, status = self._names()
            names = (old, new) if status == "modified" else names
            return self._with_hunks(_described(file_path(*names), status, headers))
        file = _described(file_path(*names), "modified", headers)
        if self._peek().startswith((b"Binary files ", b"GIT binary patch")):
            self._at += 1
            return attrs.evolve(file, added=None, removed=None)
        if self._peek().startswith(b"--- ") or (file.status == "modified" and "new mode" not in headers):
            raise self._damaged(f"the diff of {file.path!r} is cut off after its header")
        return file

    def _with_hunks(self, file: FileDiff) -> FileDiff:
        hunks: list[Hunk] = []
        added = removed = 0
        while header := _HUNK.match(self._peek()):
            hunk, context = self._hunk(header, file.path)
            hunks.append(hunk)
            added += hunk.new_count - context
            removed += hunk.old_count - context
            self._leave_hunk(file.path)
        if not hunks:
            raise self._damaged(f"the diff of {file.path!r} is cut off before its first hunk")
        return attrs.evolve(file, hunks=tuple(hunks), added=added, removed=removed)

    def _hunk(self, header: re.Match[bytes], path: str) -> tuple[Hunk, int]:
        """The hunk at the cursor, and how many of its lines are context."""
        old_start, old_count, new_start, new_count = (int(number or 1) for number in header.groups()[:4])
        self._at += 1
        body = self._usual_body(old_count, new_count) or self._any_body(old_count, new_count, path)
        context = old_count + new_count - len(body)
        if context == len(body):
            raise self._damaged(f"a hunk of {path!r} changes no line (a word diff cannot be read)")
        text = tuple(decode_lines(b"\n".join(body)).split("\n"))
        return Hunk(old_start, old_count, new_start, new_count, text, decode_lines(header[5])), context

    def _usual_body(self, old: int, new: int) -> list[bytes]:
        """A hunk's lines without a step for each, if they all have markers and end where they should."""
        start = self._at
        run = _MARKED.match(self._markers, start, start + old + new)
        assert run is not None
        context, removed, added = map(run[0].count, b" -+")
        if (context + removed, context + added) != (old, new):
            return []
        self._at = run.end()
        return self._lines[start : self._at]

    def _any_body(self, old: int, new: int, path: str) -> list[bytes]:
        body = []
        while (old > 0 or new > 0) and self._at < len(self._lines):
            # Editors and mail programs strip the one space of an empty context line.
            line = self._peek() or b" "
            marker = line[:1]
            if marker in b" +-":
                old -= marker != b"+"
                new -= marker != b"-"
                body.append(line)
            elif marker != b"\\":
                break
            self._at += 1
        if old or new:
            raise self._damaged(f"a hunk of {path!r} is cut off, or its lines do not match its @@ header")
        return body

    def _leave_hunk(self, path: str) -> None:
        """Move to what follows a hunk. A changed line there would otherwise go unreviewed."""
        after_gap = False
        while self._at < len(self._lines) and self._peek()[:1] in b" \\":
            after_gap = after_gap or not self._peek()
            self._at += 1
        line = self._peek()
        if self._at_names() or line.rstrip(b" ") == _MAIL_SIGNATURE:
            return
        if line.startswith(b"+") or (line.startswith(b"-") and not after_gap):
            raise self._damaged(f"a hunk of {path!r} has more lines than its @@ header says")
        if line.startswith(b"@@") and not _HUNK.match(line):
            raise self._damaged(f"a hunk header of {path!r} is cut off or damaged")


def _described(path: str, status: Status, headers: dict[str, bytes]) -> FileDiff:
    """A file as git's extended headers describe it."""
    same_mode = headers.get("index", b"").partition(b" ")[2]
    old_mode = headers.get("old mode") or headers.get("deleted file mode") or same_mode
    new_mode = headers.get("new mode") or headers.get("new file mode") or same_mode
    old_path = None
    if "new file mode" in headers:
        status = "added"
    elif "deleted file mode" in headers:
        status = "deleted"
    for verb in ("rename", "copy"):
        if f"{verb} from" in headers and f"{verb} to" in headers:
            status = "renamed" if verb == "rename" else "copied"
            old_path, path = unquote(headers[f"{verb} from"]), unquote(headers[f"{verb} to"])
    return FileDiff(
        path=path,
        old_path=old_path,
        status=status,
        old_mode=path_text(old_mode).strip() or None,
        new_mode=path_text(new_mode).strip() or None,
    )


def _is_repeated(first: FileDiff, second: FileDiff) -> bool:
    """Subversion names a binary file once more, for its properties."""
    return first.binary and not (second.hunks or second.binary or second.new_mode or second.old_mode)


def _changes_type(first: FileDiff, second: FileDiff) -> bool:
    """Git shows a file that becomes a link, or the reverse, as a deletion and then an addition."""
    return (first.path, first.status, second.status) == (second.path, "deleted", "added") and (
        first.old_mode or ""
    )[:2] != (second.new_mode or "")[:2]


def _joined(deleted: FileDiff, added: FileDiff) -> FileDiff:
    return attrs.evolve(
        added,
        status="modified",
        old_mode=deleted.old_mode,
        removed=None if added.binary else deleted.removed or 0,
        hunks=() if added.binary else deleted.hunks + added.hunks,
    )
