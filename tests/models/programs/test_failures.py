"""What the failure of a program that works on files means."""

import os
import time
from datetime import datetime

import pytest

from roster import Executor, open_roster, scope
from roster.models import CommandModel, ModelError, Outage, RateLimited, Settings, UsageLimited, ask

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]
NOW = datetime.fromisoformat(
    "2026-10-24T22:00+02:00"
).timestamp()  # a Saturday; Warsaw's clocks go back tonight
HOUR = 3600


def shell(script, *args, **options):
    return CommandModel(["sh", "-c", script, "sh", *args], **options)


@pytest.fixture
def evening(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: NOW)
        patch.setenv("TZ", "America/New_York")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("words", "hours"),
    [
        ("You've hit your session limit · resets 11:30pm (Europe/Warsaw)", 1.5),
        ("You've hit your session limit · resets 4am (Europe/Warsaw)", 7),
        ("You've hit your limit · resets 12am (UTC)", 4),
        ("5-hour limit reached ∙ resets 5pm", 1),
        ("Claude usage limit reached. Your limit will reset at 21:30 UTC.", 1.5),
        ("You've hit your weekly limit · resets Oct 27 at 12pm (Europe/Warsaw)", 63),
        ("Weekly limit reached · resets Oct 27, 12pm (Europe/Warsaw)", 63),
        ("Weekly limit reached · resets 27 October at 12:00 (Europe/Warsaw)", 63),
        ("You've hit your weekly limit · resets Mon 12:00am (UTC)", 28),
        ("Usage limit reached, resets tomorrow at 11pm (UTC)", 27),
        ("You've hit your usage limit. Upgrade, or try again at Oct 25th, 2026 4:00 PM.", 24),
        (f"Claude AI usage limit reached|{NOW + HOUR:.0f}", 1),
        ("You've hit your session limit · resets 9:59pm (Europe/Warsaw)", 1 / 60),
        ("You've hit your session limit · resets 4am (Mars/Olympus)", None),
        ("You've hit your session limit · resets 4am (America)", None),
        ("You've hit your session limit · resets 31:99", None),
        ("You've hit your weekly limit · resets Feb 31, 4am", None),
    ],
)
async def test_a_limit_lasts_until_the_clock_time_that_it_names(evening, words, hours):
    with pytest.raises(UsageLimited) as caught:
        await ask(shell('echo "$1"; exit 1', words), "go")
    assert caught.value.retry_after == (hours and pytest.approx(hours * HOUR))


async def test_a_limit_that_is_the_whole_answer_is_no_answer():
    notice = "You've hit your session limit · resets 4:20am (Europe/Warsaw)"
    with pytest.raises(UsageLimited):
        await ask(CommandModel(["echo", notice]), "go")
    assert (await ask(CommandModel(["echo", f"The log says: {notice}"]), "go")).text


@pytest.mark.parametrize("label", ["", "user: ", "[2026-01-01T00:00:00] prompt: "])
async def test_an_echo_of_the_prompt_is_not_read_as_an_error(label):
    prompt = "Is the user not logged in?\r\n+    raise Error('usage limit')\n+    # rate limit"
    with pytest.raises(Outage, match=r"status 1: stream closed$"):
        await ask(shell('{ printf %s "$1"; cat; echo; echo stream closed; } >&2; exit 1', label), prompt)
    with pytest.raises(RateLimited):
        await ask(shell("{ cat; echo; echo ERROR: rate limit; } >&2; exit 1"), prompt)


@pytest.mark.parametrize("change", ["echo x >> new", "rm -f old", "echo b > old"])
async def test_a_coder_that_exits_1_after_editing_fails_once_and_stays_in(tmp_path, change):
    (tree := tmp_path / "tree").mkdir()
    (tree / "old").write_text("a\n")
    os.utime(tree / "old", (1, 1))
    model = shell(f"echo run >> ../runs; {change}; echo FAILED test_rate_limit: unauthorized >&2; exit 1")
    async with open_roster([Executor("a", model, roles={"coder"})]) as roster:
        with (
            scope(folder=tree),
            pytest.raises(ModelError, match="after it had edited files: FAILED") as caught,
        ):
            await roster.seat("coder").ask("go")
        assert (type(caught.value), (tmp_path / "runs").read_text()) == (ModelError, "run\n")
        async with roster.try_lease("coder") as lease:
            assert lease is not None


@pytest.mark.parametrize(
    ("script", "kind"),
    [
        ("exit 1", Outage),
        ("touch a; echo Usage limit reached >&2; exit 1", UsageLimited),
        ("touch a; exit 75", Outage),
    ],
)
async def test_without_edits_or_with_a_sure_sign_a_coders_failure_is_its_executors(tmp_path, script, kind):
    with scope(folder=tmp_path), pytest.raises(kind):
        await ask(shell(script, errors={"outage": 75}), "go")


async def test_a_coder_that_hangs_after_editing_is_not_run_over_its_edits(tmp_path):
    model = shell("echo run >> runs; sleep 60", settings=Settings(idle_timeout=0.7))
    async with open_roster([Executor("a", model, roles={"coder"})]) as roster:
        with scope(folder=tmp_path), pytest.raises(ModelError, match="after it had edited files") as caught:
            await roster.seat("coder").ask("go")
    assert (type(caught.value), (tmp_path / "runs").read_text()) == (ModelError, "run\n")


async def test_git_in_a_scopes_folder_is_not_sent_to_the_users_checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_INDEX_FILE", "index")
    model = shell('echo "${GIT_INDEX_FILE-} ${ROSTER_FOLDER-}"')
    assert (await ask(model, "go")).text == "index \n"
    with scope(folder=tmp_path):
        assert (await ask(model, "go")).text == f" {tmp_path}\n"
