"""Splitting a change so that it fits, with nothing pruned."""

import difflib
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roster._base.tokens import tokens_in
from roster.models import Usage
from roster.review._diff.reader import parse_diff
from roster.review._diff.sheet import Sheet, page, runs_of
from roster.review._lenses.parts import split
from tests.review.repositories import new_files
from tests.review.scripts import by_lens, diff_of, finding, reviewed, reviewer, text_of

pytestmark = pytest.mark.anyio

LINES = st.lists(st.sampled_from(["", "a", "b = 1", "é" * 9, "x" * 70, "y" * 900]), max_size=60)


@settings(max_examples=150)
@given(st.lists(st.tuples(LINES, LINES), max_size=5), st.integers(30, 400), st.integers(0, 200))
def test_every_changed_line_is_shown_once_under_its_number_or_is_listed_as_too_long(files, room, more):
    texts = {
        f"d{n % 2}/f{n}": ["".join(f"{line}\n" for line in side) for side in pair]
        for n, pair in enumerate(files)
    }
    diff = "".join(diff_of(old, new, path) for path, (old, new) in texts.items())
    sheets = [Sheet(file, texts[file.path][1]) for file in parse_diff(diff)]
    planned = split(sheets, room=room, most_room=room + more)
    shown, numbered = Counter(), Counter()
    for part in planned.parts:
        rows = re.findall(r"^(?:=== (\S+)|(\d+) (.) (.*)| +- .*)", part.text, re.MULTILINE)
        assert tokens_in(part.text) <= (room if len(rows) > 2 else room + more)
        for heading, number, mark, code in rows:
            if heading:
                path = heading
                continue
            shown[path] += mark != " "
            if number:
                numbered[path, number] += 1
                assert texts[path][1].split("\n")[int(number) - 1].startswith(code.removesuffix("…"))
    assert set(numbered.values()) <= {1}
    for sheet in sheets:
        listed = len(planned.too_long.get(sheet, ()))
        assert shown[sheet.file.path] + listed == sheet.file.added + sheet.file.removed


def test_code_from_a_file_that_no_longer_fits_the_diff_is_not_shown():
    [file] = parse_diff(diff_of("a\n" * 9 + "b\n", "a\n" * 9 + "c\n"))
    assert len(Sheet(file, "a\n" * 9 + "c\n").rows()) == 11
    assert len(Sheet(file, "a\n" * 9 + "z\n").rows()) == 5


async def test_a_file_larger_than_the_window_is_split_and_a_finding_in_any_part_is_placed():
    lines = [f"value_{number} = compute({number})" for number in range(1, 1001)]

    def answer(request):
        return {"findings": [finding(lines[899], path="big.py")] if lines[899] in text_of(request) else []}

    executor = reviewer("small", answer, context_window=4096)
    report = await reviewed(executor, diff=new_files({"big.py": "\n".join(lines)}), lenses=["test"])
    prompts = [text_of(request) for request in executor.model.requests]
    assert max(map(len, prompts)) < 3 * 4096
    assert sorted(re.findall(r"value_\d+ = .*", "\n".join(prompts))) == sorted(lines)
    assert (report.complete, [each.line for each in report.findings]) == (True, [900])
    assert report.calls[1].purpose == f"test lens · part 2/{len(prompts)}"


async def test_a_line_too_long_to_fit_is_listed_as_unreviewed_and_the_rest_is_reviewed():
    diff = new_files({"a.js": f"first()\n{'x + ' * 10_000}\nlast()", "b.js": "other()"})
    executor = reviewer("small", context_window=4096)
    report = await reviewed(executor, diff=diff, lenses=["test"])
    assert [file.reason for file in report.files] == [
        "line 2 is too long for any reviewer's context window",
        None,
    ]
    assert report.verdict == "incomplete"
    assert all(word in "".join(map(text_of, executor.model.requests)) for word in ("first()", "last()"))


async def test_a_line_that_fits_only_a_larger_window_goes_there():
    small, large = reviewer("small", context_window=4096, priority=0), reviewer("large")
    report = await reviewed(
        small, large, diff=new_files({"a.js": f"first()\n{'x + ' * 10_000}"}), lenses=["test"]
    )
    assert (report.verdict, small.model.calls, large.model.calls) == ("pass", 1, 1)


async def test_an_answer_to_a_prompt_that_filled_the_window_does_not_count():
    cutting = reviewer("a", context_window=4096, usage=Usage(input_tokens=4096))
    report = await reviewed(cutting, lenses=["test"])
    assert (report.verdict, cutting.model.calls) == ("incomplete", 1)
    assert "may have been cut" in report.gaps[0]


async def test_a_window_too_small_for_the_instructions_reviews_nothing():
    tiny = reviewer("tiny", context_window=500)
    report = await reviewed(tiny)
    assert (report.verdict, tiny.model.calls) == ("incomplete", 0)
    assert "context window" in report.files[0].reason
    assert (await reviewed(tiny, reviewer("large"))).verdict == "pass"


async def test_a_failed_part_makes_only_its_own_files_unreviewed():
    def answer(request):
        return "Prose." if "=== f3.py" in text_of(request) else by_lens()(request)

    diff = new_files({f"f{number}.py": "x = 1\n" * 200 for number in range(6)})
    report = await reviewed(reviewer("a", answer, context_window=4096), diff=diff, lenses=["test"])
    assert [file.path for file in report.files if not file.reviewed] == ["f3.py"]


@pytest.mark.parametrize("start", [0, 1990])
@pytest.mark.parametrize("unified", [0, 3])
@pytest.mark.parametrize("odd", ["plain", "y" * 900, "\x1b", "ghp_" + "a1" * 18])
def test_the_quick_page_of_a_file_is_the_page_of_its_rows(start, unified, odd):
    old = [f"line {number}" for number in range(start + 200)]
    old[start + 20] = odd
    new = [*old[: start + 8], "a", "b", *old[start + 9 : start + 30], *old[start + 32 : start + 150], "c"]
    new += old[start + 150 :]
    [file] = parse_diff("\n".join(difflib.unified_diff(old, new, "a/f", "b/f", n=unified, lineterm="")))
    for sheet in (Sheet(file, "\n".join(new)), Sheet(file, "another file"), Sheet(file)):
        assert sheet.whole_page() == page(sheet.heading, runs_of(sheet.rows()))
        assert "\n...\n" in sheet.whole_page()
