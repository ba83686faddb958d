import pytest

from roster import ConfigError
from roster.work import read_tasks

LIST = """\
---
tags:
  - sprint
---
# Sprint 12

Some words about it.

- [ ] Add a café menu
  with prices
  - in euros

  ```sh
  - not a task
  ```
- [x] Done already
  - [ ] with its detail
- [ ] ~~Dropped~~
- [ ]
<!--
- hidden
-->

## Later

1. Rename `a`
  - everywhere
2) Fix [the link](x.md)
that is broken

Thanks.

* * *
```
- an example
```
"""
TASKS = [
    "Add a café menu\nwith prices\n- in euros\n\n```sh\n- not a task\n```",
    "Rename `a`\n- everywhere",
    "Fix [the link](x.md)\nthat is broken",
]


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "tasks.md").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_tasks(tmp_path / "tasks.md")

    return read


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "  \n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_open_items_are_the_tasks_however_the_file_was_saved(read, encoding, ending):
    assert read(LIST.replace("\n", ending).encode(encoding)) == TASKS


def test_a_list_that_was_pasted_from_a_page_or_a_terminal_has_the_same_tasks(read):
    assert read(LIST.replace(" ", "\xa0").encode()) == TASKS
    assert read("".join(f"\x1b[1;32m{line}\x1b[0m\n" for line in LIST.split("\n")).encode()) == TASKS


@pytest.mark.parametrize(
    "marker",
    [
        "* ",
        "+ ",
        "10. ",
        "1.",
        "-",
        "•\t",
        "– ",
        "-\xa0",
        "    - ",
        "\t* ",
        "-[ ] ",
        "- [] ",
        "[ ] ",
        "1. [ ] ",
    ],
)
def test_any_usual_marker_starts_a_task(read, marker):
    assert read(f"To do:\n{marker}One\n{marker}Two") == ["One", "Two"]


@pytest.mark.parametrize(
    ("text", "tasks"),
    [
        ("- [X] One\n- [x](link) Two", ["[x](link) Two"]),
        ("- One\n\t- detail\n- Two", ["One\n- detail", "Two"]),
        (" 9. One\n10. Two", ["One", "Two"]),
        ("- One\n\n**Later**\n\n3.5 days of work\n- Two", ["One", "Two"]),
        ("- One\n\n```\ncode\n```\n- Two", ["One\n\n```\ncode\n```", "Two"]),
        ("---\n- One\n---\n- Two", ["One", "Two"]),
        ("- [x] One", []),
    ],
)
def test_what_is_not_an_open_item_is_no_task(read, text, tasks):
    assert read(text) == tasks


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no list"),
        ("One\nTwo", 'with "- "'),
        (b"PK\x03\x04\0\0\x08\0- One", "not text"),
        ("- One\n```\n- Two", "line 2: the code block is never closed"),
        ("- One\n<!--\n- Two", "line 2: the comment is never closed"),
        (b"- x\n" * 2**21, "too large"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_list_is_refused_with_the_cause(read, content, message):
    with pytest.raises(ConfigError, match=message):
        read(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"nothing\.md cannot be read"):
        read_tasks(tmp_path / "nothing.md")
