"""Commits that name a model as their co-author."""

import pytest

from tests.review.scripts import DIFF, reviewed, reviewer

pytestmark = pytest.mark.anyio


async def reviewed_with(trailer, *others, **options):
    patch = f"From: A <a@example.com>\nSubject: [PATCH] Look up\n\nCo-Authored-By: {trailer}\n---\n{DIFF}"
    executors = reviewer("c", name="claude-sonnet-4-5", priority=0), reviewer("g", name="gpt-5", priority=1)
    return await reviewed(*executors, *others, diff=patch, lenses=["security"], context="diff", **options)


@pytest.mark.parametrize(
    ("trailer", "avoided"),
    [
        ("Claude <noreply@anthropic.com>", ("c",)),
        ("Claude Opus 4.5 <someone@example.com>", ("c",)),
        ("claude[bot] <1+claude[bot]@users.noreply.github.com>", ("c",)),
        ("Codex <codex@openai.com>", ("g",)),
        ("GPT-5", ("g",)),
        ("Claude Monet <claude@example.com>", ()),
        ("Claude <claude@example.fr>", ()),
        ("Ann Lee <ann@anthropic.com>", ()),
    ],
)
async def test_author_trailers_avoids_the_makers_of_models_and_not_of_people(trailer, avoided):
    report = await reviewed_with(trailer, author="trailers")
    assert (report.authors, report.calls[0].executor) == (avoided, "g" if "c" in avoided else "c")


async def test_without_the_flag_a_trailer_is_said_and_chooses_no_reviewer():
    report = await reviewed_with("Claude <noreply@anthropic.com>")
    [note] = report.notes
    assert (report.calls[0].executor, "--author trailers" in note, "(c)" in note) == ("c", True, True)


async def test_a_program_is_known_by_its_family_and_other_authors_add_to_the_trailers():
    program = reviewer("cli", family="claude")
    report = await reviewed_with("Claude <noreply@anthropic.com>", program, author=["trailers", "g"])
    assert (set(report.authors), report.verdict) == ({"c", "cli", "g"}, "incomplete")
