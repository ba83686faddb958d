import codecs
import contextlib
import io
import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roster.review import DiffError
from roster.review._diff import reader
from roster.review._diff.reader import parse_diff, read_diff
from tests.review.repositories import counts, new_files, repository  # noqa: F401
from tests.support import needs
from tests.support.needs import program

EDIT = """\
diff --git a/src/app.py b/src/app.py
index 1111111..2222222 100644
--- a/src/app.py
+++ b/src/app.py
@@ -3,4 +3,4 @@ def total():
 a = 1
-b = 2
+b = "é"

 c = 3
"""


def test_the_public_samples_read_as_expected():
    expected = json.loads(needs.shared("diffs/expected.json").read_text())
    assert len(expected) > 50
    for name, files in expected.items():
        data = needs.shared(f"diffs/{name}").read_bytes()
        if files == "error":
            with pytest.raises(DiffError):
                parse_diff(data)
            continue
        read = [
            {"path": wanted["path"] and file.path, "added": file.added, "removed": file.removed}
            for file, wanted in zip(parse_diff(data), files, strict=True)
        ]
        assert read == files, name


def test_lines_are_numbered_on_both_sides():
    [file] = parse_diff(EDIT)
    [hunk] = file.hunks
    assert hunk.header == "@@ -3,4 +3,4 @@ def total():"
    assert list(hunk.numbered()) == [
        (" ", "a = 1", 3, 3),
        ("-", "b = 2", 4, 4),
        ("+", 'b = "é"', 5, 4),
        (" ", "", 5, 5),
        (" ", "c = 3", 6, 6),
    ]
    assert file.added_lines() == {4}


def test_a_deletion_without_context_stands_at_the_line_that_follows_it():
    [file] = parse_diff("--- a/f\n+++ b/f\n@@ -5 +4,0 @@\n-gone\n")
    assert list(file.hunks[0].numbered()) == [("-", "gone", 5, 5)]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_a_diff_reads_the_same_however_an_editor_saved_it(encoding, ending):
    assert parse_diff(EDIT.replace("\n", ending).encode(encoding)) == parse_diff(EDIT)


def test_a_mark_in_a_string_and_a_lost_last_newline_change_nothing():
    assert parse_diff(codecs.BOM_UTF8.decode() + EDIT.rstrip()) == parse_diff(EDIT)


def test_padding_and_stray_colour_from_a_terminal_change_no_path():
    [file] = parse_diff(new_files({"a b.py": "x"}).replace("\n", "  \n").replace("+x", "\x1b[32m+x\x1b[m"))
    assert (file.path, file.new_mode, file.hunks[0].lines) == ("a b.py", "100644", ("+x  ",))


def test_each_file_keeps_its_own_encoding():
    words = {
        "utf-8": "naïve 日本",
        "latin-1": "élément à côté",
        "shift_jis": "合計を返す",
        "cp1252": "it’s “so”",
    }
    diff = b"".join(new_files({encoding: text}).encode(encoding) for encoding, text in words.items())
    assert {file.path: file.hunks[0].lines[0][1:] for file in parse_diff(diff)} == words


def test_escape_codes_in_a_file_are_not_taken_for_colour():
    [file] = parse_diff(new_files({"f": "\x1b[31mdiff --git\x1b[m"}))
    assert file.hunks[0].lines == ("+\x1b[31mdiff --git\x1b[m",)


def test_content_that_looks_like_headers_is_content(repository):
    repository.commit({"f": "-- a/x\n"})
    repository.commit({"f": "++ b/x\n" + EDIT})
    assert counts(parse_diff(repository.git("show"))) == {"f": (11, 1)}


@pytest.mark.parametrize(
    "command",
    [
        "diff --color=always HEAD~",
        "diff --no-prefix HEAD~",
        "diff --src-prefix=old/ --dst-prefix=newer/ HEAD~",
        "diff --binary --stat -p HEAD~",
        "diff -U0 HEAD~",
        "-c diff.mnemonicPrefix=true diff HEAD~",
        "-c core.quotePath=false diff HEAD~",
        "-c diff.suppressBlankEmpty=true diff HEAD~",
        "show --color=always",
        "format-patch -1 --stdout",
    ],
)
def test_gits_ways_of_printing_a_change_read_alike(repository, command):
    moved = "".join(f"line {number}\n" for number in range(20))
    repository.commit({"a/b c.txt": "1\n\n2\n", "old name": moved, "run me": "x\n", "b/gone": "gone\n"})
    (repository.root / "run me").chmod(0o755)
    new = {"a/b c.txt": "1\n\n3", "old name": None, "né w": moved, "b/gone": None, 'q"\t\\': "1\r\n"}
    repository.commit(new | {"a b/x b/y.png": b"\0\1", "empty one": ""}, "Subject\n\n- a bullet\n+ another")
    files = parse_diff(repository.git(*command.split()))
    assert {f.path: (f.status, f.old_path, f.added, f.removed) for f in files} == {
        "a/b c.txt": ("modified", None, 1, 1),
        "né w": ("renamed", "old name", 0, 0),
        "run me": ("modified", None, 0, 0),
        "b/gone": ("deleted", None, 0, 1),
        'q"\t\\': ("added", None, 1, 0),
        "a b/x b/y.png": ("added", None, None, None),
        "empty one": ("added", None, 0, 0),
    }


@pytest.mark.parametrize("style", ["short", "log"])
def test_a_submodule_is_recognised(repository, style):
    repository.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor/lib")
    [file] = parse_diff(repository.git("diff", "--cached", f"--submodule={style}"))
    assert (file.path, file.submodule) == ("vendor/lib", True)


def test_plain_diff_names_new_binary_and_unshown_files(repository):
    diff = program("diff", install="install diffutils")
    repository.write({"v1/s/a b": "1\n", "v2/s/a b": "2\n", "v2/new": "1\n", "v1/gone": "1\n"})
    repository.write({"v1/x and y": b"\0", "v2/x and y": b"\0\0"})

    def run(flags):
        return parse_diff(
            subprocess.run([diff, flags, "v1", "v2"], cwd=repository.root, capture_output=True).stdout
        )

    assert {file.path: (file.status, file.binary) for file in run("-ruN")} == {
        "s/a b": ("modified", False),
        "new": ("added", False),
        "gone": ("deleted", False),
        "x and y": ("modified", True),
    }
    assert [file.path for file in run("-ru") if file.omitted] == ["v1/gone", "v2/new"]


@pytest.mark.parametrize("kept", range(1, EDIT.count("\n")))
def test_a_diff_cut_after_any_line_is_refused(kept):
    with pytest.raises(DiffError, match="cut off"):
        parse_diff("".join(EDIT.splitlines(keepends=True)[:kept]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<html>Not found</html>", "no unified diff"),
        (EDIT + "+smuggled = 1\n", "more lines than"),
        (EDIT + "\n+smuggled = 1\n", "more lines than"),
        (EDIT + "@@ -20,3 +2", "hunk header"),
        (EDIT.replace("-b = 2\n", "") + EDIT, "line 10 .* cut off"),
        (EDIT + "diff --cc merged.py\n", "combined diff"),
        ("@@ -1 +1 @@\n-a\n+b\n", "belongs to no file"),
        ("--- a/f\n+++ b/f\n@@ -1 +1 @@\n  [-a-]{+b+}\n", "word diff"),
    ],
)
def test_damage_is_refused_with_its_cause(text, cause):
    with pytest.raises(DiffError, match=cause):
        parse_diff(text)


@pytest.mark.parametrize("blank", [b"", b"\r\n", codecs.BOM_UTF8, "\n".encode("utf-16")])
def test_blank_input_is_an_empty_change(blank):
    assert parse_diff(blank) == ()


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_LINES", "MAX_FILES"])
def test_input_past_a_limit_is_refused(monkeypatch, limit):
    monkeypatch.setattr(reader, limit, 1)
    with pytest.raises(DiffError, match="over the limit"):
        parse_diff(EDIT * 2)


def test_a_stream_is_not_read_past_the_limit(monkeypatch):
    monkeypatch.setattr(reader, "MAX_BYTES", 10)
    stream = io.BytesIO(b"x" * 100)
    with pytest.raises(DiffError, match="over the limit"):
        read_diff(stream)
    assert stream.tell() == 11


@given(
    st.lists(st.sampled_from(EDIT.encode().splitlines(keepends=True)) | st.binary(max_size=6), max_size=25)
)
def test_scrambled_input_is_refused_or_read_consistently(pieces):
    with contextlib.suppress(DiffError):
        for file in parse_diff(EDIT.encode() + b"".join(pieces)):
            assert file.added == sum(line[0] == "+" for hunk in file.hunks for line in hunk.lines)
