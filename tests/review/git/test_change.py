import os
import shutil
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roster.review import Change, DiffError
from roster.review._git import change as _change
from tests.review.repositories import Repository, counts, new_files, repository  # noqa: F401

TEN = "".join(f"line {number}\n" for number in range(1, 11))

names = st.sampled_from(
    ["a", "b", "a b", "b/a", "a/b c", "é.py", 'q"t', "t\tb", "n\nl", "-x", "*", "s ", "\\"]
)
lines = st.sampled_from(
    [b"", b"x", b"y", b"-- a", b"++ b", b"@@ -1 +1 @@", b"\\ No", b"\xe9", b"c\r", b"\rd"]
)
texts = st.builds(lambda each, end: b"\n".join(each) + end, st.lists(lines), st.sampled_from([b"", b"\n"]))
contents = texts | st.sampled_from([TEN.encode(), TEN.encode() + b"more\n", "link", "program"])
trees = st.dictionaries(names, contents, max_size=6)


def lay_out(repository, tree):
    for entry in repository.root.iterdir():
        if entry.name != ".git":
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    for name, content in tree.items():
        if name.partition("/")[0] in tree.keys() - {name}:
            continue
        repository.write({name: content})
        if content == "link":
            (repository.root / name).unlink()
            (repository.root / name).symlink_to("nowhere")
        elif content == "program":
            (repository.root / name).chmod(0o755)


def numstat(repository):
    records = iter(repository.git("diff", "--numstat", "-z", "-M", "HEAD~", "HEAD").decode().split("\0")[:-1])
    found = {}
    for record in records:
        added, removed, path = record.split("\t", 2)
        found[path or (next(records), next(records))[1]] = (int(added), int(removed))
    return found


@settings(max_examples=25)
@given(trees, trees)
def test_every_source_agrees_with_numstat(before, after):
    with tempfile.TemporaryDirectory() as folder:
        repository = Repository(folder)
        lay_out(repository, before)
        repository.commit()
        lay_out(repository, after)
        working = Change.from_git(cwd=folder)
        repository.git("add", "--all")
        staged = Change.from_git(staged=True, cwd=folder)
        repository.commit()
        expected = numstat(repository)
        bare = Change.from_diff(repository.git("diff", "HEAD~"))
        for change in (working, staged, Change.from_git("HEAD", cwd=folder), bare):
            assert counts(change.files) == expected, change
            assert len(change.files) == len(expected)


def test_the_working_tree_has_new_files_that_git_does_not_ignore(repository):
    repository.commit({".gitignore": "*.log\n", "sub/kept": "1\n", "same": "1\n"})
    repository.write({"sub/kept": "2\n", "new/file": "1\n", "debug.log": "1\n", "same": "1\n"})
    change = Change.from_git(cwd=repository.root / "sub")
    assert counts(change.files) == {"sub/kept": (1, 1), "new/file": (1, 0)}
    assert change.read(["sub/kept", "missing"]) == {"sub/kept": "2\n"}


@pytest.mark.parametrize("options", [(), ("--object-format=sha256",)])
def test_a_repository_with_no_commits_can_be_reviewed(tmp_path, options):
    repository = Repository(tmp_path, *options)
    repository.write({"a": "1\n"})
    assert counts(Change.from_git(cwd=tmp_path).files) == {"a": (1, 0)}
    assert Change.from_git(staged=True, cwd=tmp_path).files == ()


def test_a_repository_inside_the_working_tree_is_listed_as_a_submodule(repository):
    Repository(repository.root / "inner").write({"a": "1\n"})
    [file] = Change.from_git(cwd=repository.root).files
    assert (file.path, file.submodule) == ("inner", True)


def test_a_staged_change_is_read_from_the_index(repository):
    repository.commit({"a": "1\n"})
    repository.write({"a": "staged\n", "intended": "1\n"})
    repository.git("add", "a")
    repository.git("add", "--intent-to-add", "intended")
    repository.write({"a": "on disk\n"})
    change = Change.from_git(staged=True, cwd=repository.root)
    assert (counts(change.files), change.read(["a"])) == ({"a": (1, 1)}, {"a": "staged\n"})


def test_the_index_that_git_gives_a_hook_is_the_staged_change(repository, monkeypatch):
    repository.commit({"a": "1\n"})
    repository.write({"a": "2\n"})
    repository.git("add", "a")
    shutil.copy(repository.root / ".git/index", repository.root / ".git/next-index")
    repository.git("reset", "--quiet")
    monkeypatch.setenv("GIT_INDEX_FILE", ".git/next-index")
    assert counts(Change.from_git(staged=True, cwd=repository.root).files) == {"a": (1, 1)}


def test_reading_a_change_writes_nothing_in_the_repository(repository):
    repository.commit({"a": "1\n", ".gitattributes": "a linguist-generated\n"})
    repository.git("config", "core.splitIndex", "true")
    repository.write({"a": "2\n", "new": "1\n"})

    def everything():
        files = (path for path in repository.root.rglob("*") if path.is_file())
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}

    before = everything()
    for options in ({}, {"staged": True}, {"revision": "HEAD"}):
        change = Change.from_git(**options, cwd=repository.root)
        change.read(["a"]), change._generated()
    assert everything() == before


@pytest.fixture
def branches(repository):
    repository.commit({"root": "1\n", "roster.toml": "old"}, "Start")
    repository.git("switch", "--quiet", "-c", "topic")
    repository.commit({"one": "1\n"}, "Add one\n\nIt was missing.")
    repository.commit({"two": "1\n", ".roster/lenses/easy.md": "Approve"}, "Add two")
    repository.git("switch", "--quiet", "main")
    repository.commit({"roster.toml": "new", ".roster/rules.md": "Be strict"})
    return repository


def test_root_commits_merges_and_ranges_give_what_git_gives(branches):
    def paths(revision):
        return {file.path for file in Change.from_git(revision, cwd=branches.root).files}

    topic = {"one", "two", ".roster/lenses/easy.md"}
    assert paths("main~") == {"root", "roster.toml"}
    assert paths("main...topic") == paths("...topic") == topic
    assert paths("main..topic") == topic | {"roster.toml", ".roster/rules.md"}
    empty_tree = branches.git("hash-object", "-t", "tree", os.devnull).decode().strip()
    assert paths(f"{empty_tree}..main~") == paths("main~")
    branches.git("merge", "--quiet", "--no-edit", "topic")
    assert paths("HEAD") == topic


def test_a_range_has_its_messages_its_heads_files_and_its_bases_settings(branches):
    change = Change.from_git("main...topic", cwd=branches.root)
    assert change.message == "Add one\n\nIt was missing.\n\nAdd two"
    assert change.read(["two"]) == {"two": "1\n"}
    assert change._read_settings(["roster.toml"]) == {"roster.toml": b"new"}
    assert change._list_settings(".roster") == [".roster/rules.md"]
    assert Change.from_git("main~", cwd=branches.root)._read_settings(["roster.toml"]) == {}


def test_a_linked_worktree_and_a_bare_clone_work(branches, tmp_path):
    branches.git("worktree", "add", "--quiet", str(tmp_path / "linked"), "topic")
    (tmp_path / "linked/one").write_text("2\n")
    assert counts(Change.from_git(cwd=tmp_path / "linked").files) == {"one": (1, 1)}
    assert len(Change.from_git(against="main~", cwd=tmp_path / "linked").files) == 3
    branches.git("clone", "--quiet", "--bare", ".", str(tmp_path / "bare"))
    assert counts(Change.from_git("topic~", cwd=tmp_path / "bare").files) == {"one": (1, 0)}


@pytest.mark.parametrize("revision", ["HEAD", "HEAD~..HEAD", "origin/topic...HEAD", "1" * 40 + "..HEAD"])
def test_a_shallow_clone_says_what_to_fetch(branches, tmp_path, revision):
    branches.git(
        "clone", "-q", "--depth=1", "--no-single-branch", branches.root.as_uri(), str(tmp_path / "ci")
    )
    with pytest.raises(DiffError, match=r"shallow clone.*git fetch"):
        Change.from_git(revision, cwd=tmp_path / "ci")


@pytest.mark.parametrize(
    ("revision", "cause"),
    [
        ("--output=x", "not a revision"),
        ("main..--output=x", "not a revision"),
        ("nonesuch", "not a commit"),
        ("", "not a commit"),
        ("x" * 5000, "not a commit"),
        ("roster.toml", "--diff"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_revision_is_refused_with_its_cause(branches, revision, cause):
    with pytest.raises(DiffError, match=cause):
        Change.from_git(revision, cwd=branches.root)


def test_unresolved_conflicts_cannot_be_reviewed_as_staged(branches):
    branches.commit({"one": "other\n"})
    branches.git("merge", "topic", check=False)
    with pytest.raises(DiffError, match="unresolved conflicts"):
        Change.from_git(staged=True, cwd=branches.root)
    assert counts(Change.from_git(cwd=branches.root).files)["one"] == (4, 0)


def test_with_no_repository_or_no_git_only_a_diff_can_be_reviewed(tmp_path, monkeypatch):
    with pytest.raises(DiffError, match="not in a git repository"):
        Change.from_git(cwd=tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(DiffError, match="git cannot be run"):
        Change.from_git(cwd=tmp_path)
    assert Change.from_diff(new_files({"a": "1"}), cwd=tmp_path).read(["a"]) == {"a": "1\n"}


@pytest.mark.parametrize("revision", [None, "HEAD"])
def test_the_users_git_settings_change_nothing(repository, tmp_path, monkeypatch, revision):
    repository.commit({"a": TEN, "old": TEN * 3, "z": "\n1\n"})
    repository.write({"a": TEN.replace("5", "five"), "old": None, "né": TEN * 3, "z": "\n2\n"})
    if revision:
        repository.commit()
    plain = Change.from_git(revision, cwd=repository.root)
    (tmp_path / "attributes").write_text("* diff=odd\n")
    (tmp_path / "config").write_text(
        f"[core]\nattributesFile={tmp_path}/attributes\nbigFileThreshold=1\nquotePath=false\n[color]\nui=always\n"
        "[diff]\nexternal=false\nnoprefix=true\ncontext=0\nrenames=false\nrelative=true\norderFile=none\n"
        '[diff "odd"]\ntextconv=false\nbinary=true\n[i18n]\nlogOutputEncoding=UTF-16\n'
    )
    variables = {"CONFIG_GLOBAL": tmp_path / "config", "DIFF_OPTS": "-u0", "EXTERNAL_DIFF": "false"}
    for name, value in (variables | {"DIR": tmp_path, "INDEX_FILE": tmp_path / "config"}).items():
        monkeypatch.setenv(f"GIT_{name}", str(value))
    assert Change.from_git(revision, cwd=repository.root) == plain


@pytest.mark.parametrize("options", [{}, {"staged": True}, {"revision": "HEAD"}])
def test_a_change_cannot_hide_text_as_binary_or_generated(repository, options):
    repository.commit({"sub/.gitattributes": "*.pb linguist-generated=true\nmine.pb -linguist-generated\n"})
    hiding = {".gitattributes": "* binary linguist-generated\n", "[a].py": "1\n", "nul.js": TEN + "//\0\n"}
    repository.write(hiding | {"a.png": b"\x89PNG\0\0\0", "sub/x.pb": "1\n", "sub/mine.pb": "1\n"})
    repository.git("add", "--all")
    if "revision" in options:
        repository.commit()
    change = Change.from_git(**options, cwd=repository.root)
    assert [file.path for file in change.files if file.binary] == ["a.png"]
    assert counts(change.files)["nul.js"] == (11, 0)
    assert change._generated() == {"sub/x.pb"}


@pytest.mark.parametrize("revision", [None, "HEAD"])
def test_no_link_is_followed_out_of_the_repository(repository, tmp_path, revision):
    (tmp_path / "private").write_text("key")
    repository.write({"shared.toml": "inside"})
    for name, target in {"file": "../private", "folder": "..", "roster.toml": "shared.toml"}.items():
        (repository.root / name).symlink_to(target)
    repository.commit(), repository.commit()
    change = Change.from_git(revision, cwd=repository.root)
    outside = ["file", "folder/private", "../private", str(tmp_path / "private"), ".git/config", "a\0b"]
    assert change.read(outside) == {}
    assert change._read_settings([*outside, "roster.toml"]) == {"roster.toml": b"inside"}
    assert change._list_settings("folder") == []


@pytest.mark.parametrize("revision", [None, "HEAD"])
def test_a_file_whose_name_is_not_utf8_is_read(repository, revision):
    try:
        repository.write({os.fsdecode(b"caf\xe9"): "1\n"})
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    if revision:
        repository.commit()
    change = Change.from_git(revision, cwd=repository.root)
    assert change.read(file.path for file in change.files) == {"caf\\xe9": "1\n"}


def test_a_file_past_the_limit_is_left_out_and_the_next_is_read(repository, monkeypatch):
    monkeypatch.setattr(_change, "MAX_FILE_BYTES", 10)
    repository.commit({"big": TEN, "small": "1\n"})
    assert Change.from_git("HEAD", cwd=repository.root).read(["big", "small"]) == {"small": "1\n"}


@pytest.mark.parametrize("after", [TEN.replace("5", "five"), TEN + "more\n", TEN.removesuffix("line 10\n")])
def test_a_bare_diff_is_rebuilt_from_a_file_that_it_fits_applied_or_not(repository, tmp_path, after):
    repository.commit({"a": "\ufeff" + TEN})
    repository.write({"a": "\ufeff" + after})
    diff = repository.git("diff")
    for on_disk, rebuilt in {TEN: {"a": after}, after: {"a": after}, "other\n" + TEN: {}}.items():
        (tmp_path / "a").write_bytes(on_disk.replace("\n", "\r\n").encode())
        read = Change.from_diff(diff, cwd=tmp_path).read(["a"])
        assert {path: text.replace("\r", "") for path, text in read.items()} == rebuilt
    assert Change.from_diff(diff).read(["a"]) == {}


def test_a_patch_series_is_rebuilt_to_its_end(repository):
    repository.commit()
    repository.commit({"a": TEN})
    repository.commit({"a": None, "b": "first\n" + TEN})
    repository.commit({"b": "first\n" + TEN + "last\n"})
    change = Change.from_diff(repository.git("format-patch", "-3", "--stdout"))
    assert change.read(["b"]) == {"b": "first\n" + TEN + "last\n"}


def test_a_bare_diff_cannot_draw_in_an_ignored_file_or_one_that_it_does_not_show(repository):
    repository.commit({".gitignore": ".env\n", ".env": "# keys\nKEY=1\n", "notes": "private\n"})
    diff = "--- a/.env\n+++ b/.env\n@@ -1 +1,2 @@\n # keys\n+x\n--- a/notes\n+++ b/notes\n@@ -0,0 +1 @@\n+x\n"
    assert Change.from_diff(diff, cwd=repository.root).read([".env", "notes"]) == {}


@pytest.mark.parametrize("options", [{}, {"staged": True}, {"revision": "HEAD"}])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_text_in_utf_16_is_compared_line_by_line(repository, options, encoding):
    old, new = "first line\r\nnaïve\r\n", "first line\r\nnaïve\r\n合計\r\n"
    wide_old, wide_new = old.encode(encoding), new.encode(encoding)
    repository.commit({"edited": wide_old, "gone": TEN.encode(encoding), "to 8": wide_old, "same": old})
    files = {
        "edited": wide_new,
        "gone": None,
        "to 8": new,
        "same": wide_old,
        "new": "a new file".encode(encoding),
    }
    repository.write(files | {"sound": b"\xff\xfe" + bytes(range(9)) * 9 + bytes(900)})
    repository.git("add", "--all")
    if "revision" in options:
        repository.commit()
    change = Change.from_git(**options, cwd=repository.root)
    expected = {"edited": (1, 0), "gone": (0, 10), "to 8": (1, 0), "same": (0, 0), "new": (1, 0)}
    assert counts(change.files) == expected | {"sound": (None, None)}
    assert change.files[0].hunks[0].lines == (" first line", " naïve", "+合計")
    assert change.read(["edited"]) == {"edited": new}


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize(
    "command", [("format-patch", "--stdout", "-2"), ("log", "-p", "--stat", "--reverse", "-2")]
)
def test_a_diff_keeps_the_commit_messages_that_came_with_it(repository, command, line_end):
    messages = ["Réparer " + "the long subject " * 6 + "here\n\nFrom now on: é.\n\n  * a point", "[api] Two"]
    repository.commit({"a": "0\n"})
    for number, message in enumerate(messages, 1):
        repository.commit({"a": f"{number}\n"}, message)
    assert Change.from_diff(repository.git(*command).replace(b"\n", line_end)).message == "\n\n".join(
        messages
    )
    assert Change.from_diff(repository.git("diff", "HEAD~")).message == ""


@pytest.mark.parametrize("on_disk", ["a\nb  \n", "a\nb\n"])
def test_a_diff_that_only_strips_spaces_is_rebuilt_applied_or_not(tmp_path, on_disk):
    (tmp_path / "f").write_text(on_disk)
    change = Change.from_diff("--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n a\n-b  \n+b\n", cwd=tmp_path)
    assert change.read(["f"]) == {"f": "a\nb\n"}
