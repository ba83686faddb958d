"""Which lenses are asked, when, and about how much."""

import anyio
import pytest

from roster import Executor
from roster.models import AuthenticationFailed, Chunk, ModelInfo, Reply
from roster.review import Lens
from tests.review.repositories import new_files
from tests.review.scripts import CLEAN, lens_of, reviewed, reviewer, text_of

pytestmark = pytest.mark.anyio

LINES = [f"value_{number} = compute({number})" for number in range(900)]
LARGE = new_files({"a.py": "\n".join(LINES)})


def saw_every_line(executor):
    prompts = "".join(map(text_of, executor.model.requests))
    return all(line in prompts for line in LINES)


@pytest.mark.parametrize(
    ("paths", "calls"),
    [(["README.md", "docs/a.rst"], 2), (["README.md", "a.py"], 7), (["requirements.txt"], 7)],
)
async def test_prose_alone_costs_two_calls(paths, calls):
    report = await reviewed(reviewer("a"), diff=new_files(dict.fromkeys(paths, "Some words.")))
    assert (len(report.calls), report.verdict) == (calls, "pass")


@pytest.mark.parametrize("lens", ["performance", Lens("tone", "Is it kind?")])
async def test_prose_is_still_shown_to_ones_own_lens_or_to_the_only_one(lens):
    report = await reviewed(reviewer("a"), diff=new_files({"README.md": "Words."}), lenses=[lens])
    assert (len(report.calls), report.verdict) == (1, "pass")


@pytest.mark.parametrize("votes", [1, 2])
async def test_a_small_window_does_not_set_the_size_of_a_large_ones_parts(votes):
    small, large = reviewer("small", context_window=4096), reviewer("large", context_window=200_000)
    report = await reviewed(small, large, diff=LARGE, lenses=["security"], votes=votes, min_families=votes)
    assert (large.model.calls, saw_every_line(large), report.verdict) == (1, True, "pass")
    assert saw_every_line(small) == (small.model.calls > 2) == (votes == 2)


async def test_when_the_large_window_is_out_the_change_is_split_again_for_the_small_one():
    small = reviewer("small", context_window=4096)
    large = reviewer("large", AuthenticationFailed("401"), context_window=200_000)
    report = await reviewed(small, large, diff=LARGE, lenses=["security"])
    assert (saw_every_line(small), report.verdict) == (True, "pass")


@pytest.mark.parametrize("caches", [True, False])
async def test_where_a_prefix_is_cached_the_other_lenses_wait_until_the_first_response_has_begun(caches):
    started, before_the_first_chunk, everyone = [], [], anyio.Event()

    async def model(request, emit):
        started.append(lens_of(request))
        if len(started) == 7:
            everyone.set()
        if lens_of(request) == started[0]:
            await anyio.wait_all_tasks_blocked()
            before_the_first_chunk.extend(started)
            await emit(Chunk("{"))
        await everyone.wait()
        return Reply('{"findings": []}')

    model.model_info = ModelInfo("m", caches_prefix=caches)
    report = await reviewed(Executor("a", model, roles={"reviewer"}, slots=7), diff=LARGE)
    assert (len(before_the_first_chunk), report.verdict) == (1 if caches else 7, "pass")


async def test_a_new_message_asks_again(tmp_path):
    executor = reviewer("a", name="m")
    for message in ("", "", "It is only a rename."):
        await reviewed(executor, lenses=["security"], cache=tmp_path, message=message)
    assert executor.model.calls == 2


@pytest.mark.parametrize(
    "answer",
    [
        'I am sorry, but I cannot review this.\n{"findings": []}',
        'I was unable to read the diff. {"findings": []}',
        '{"findings": []}\nThe change is too large to review.',
        '{"findings": [], "note": "Could not process the input"}',
        '{"findings": [], "error": "context length exceeded"}',
        '{"findings": [{"path": "a"}], "findings": []}',
        '```json\n{"findings": []}\n```\nIn fact: {"findings": [{"path": "a", "line": 1, "quote": "q", '
        '"severity": "info", "title": "t", "detail": "d"}]}',
    ],
)
async def test_an_excuse_or_a_double_answer_is_asked_again_and_never_cached(answer, tmp_path):
    executor = reviewer("a", answer, name="m")
    report = await reviewed(executor, lenses=["security"], cache=tmp_path)
    assert (report.verdict, executor.model.calls > 1, list(tmp_path.glob("*.answer"))) == (
        "incomplete",
        True,
        [],
    )


@pytest.mark.parametrize(
    "words",
    ["I could not find any defect.", "An outsider cannot read it.", "<think>Sorry, I misread.</think>"],
)
async def test_plain_words_beside_an_empty_answer_are_no_excuse(words):
    report = await reviewed(reviewer("a", [f"{words}\n", CLEAN]), lenses=["security"])
    assert report.verdict == "pass"
