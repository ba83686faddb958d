"""A journal's timeline as one file, in Chromium."""

import itertools
import re

import anyio
import attrs
import pytest
from playwright.sync_api import expect

from roster import (
    Executor,
    ExecutorJoined,
    ExecutorLeased,
    ExecutorReleased,
    LeaseAbandoned,
    LeaseWaiting,
    Relayed,
    open_roster,
    scope,
)
from roster.events import EventBus, Lagged, UnknownEvent, journal, read_journal
from roster.models import BadRequest, CallFinished, Usage
from roster.review import review
from roster.testing import ScriptedModel
from tests.review.scripts import DIFF, by_lens
from tests.web.pages import assert_fits, column, figure, show, style


def lease(id, start, end, *, independent=None, because=None, **fields):
    fields = {"lease": id, "executor": "a", "role": "reviewer", "slot": 0, **fields}
    yield ExecutorLeased(time=1000 + start, independent=independent, because=because, **fields)
    if end is not None:
        yield ExecutorReleased(time=1000 + end, duration=end - start, **fields)


def test_the_file_draws_a_run_to_scale_and_zooms_and_finds(page, tmp_path):
    events = [
        LeaseWaiting(time=1000, lease="2", role="reviewer", label="long", report="a is busy"),
        *lease("1", 0, 10, label="short"),
        *lease("2", 10, 40, label="long"),
        CallFinished(time=1040, executor="a", input_tokens=10, cost=2.0),
        CallFinished(time=1040, executor="a", input_tokens=10),
        CallFinished(time=1040, executor="a", input_tokens=10, cost=float("nan")),
    ]
    show(page, tmp_path, events)
    short, long = (page.locator(".bar.lease", has_text=name) for name in ("short", "long"))
    fitted = long.bounding_box()
    assert fitted["width"] == pytest.approx(3 * short.bounding_box()["width"], rel=0.02)
    expect(page.locator("#waits li")).to_have_text("reviewer · long10.0 sa is busy")
    expect(figure(page, "Cost")).to_have_text("≥ $2.00")

    page.locator("#find").fill("LONG")
    expect(page.locator(".bar.lease.dim")).to_have_text("short")
    page.get_by_label("Zoom in").click(click_count=2)
    expect(short).to_have_count(0)
    page.get_by_role("button", name="Fit").click()
    expect(short).to_have_count(1)
    assert long.bounding_box()["width"] == fitted["width"]

    light = style(page.locator("body"), "backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert style(page.locator("body"), "backgroundColor") != light


def test_the_file_is_honest_about_what_its_journal_lacks(page, tmp_path):
    events = [
        *list(lease("1", 0, 5, label="began earlier"))[1:],
        *lease("2", 6, None, label="crashed"),
        Lagged(time=1007, missed=9),
        UnknownEvent(type="executor.leased", time=1008, fields={"slot": "?"}),
        *lease("2", 10, 20, label="next run"),
        *lease("3", 21, None, label="killed"),
        Relayed(
            origin="w", time=1030, event=[*lease("3", 21, 30)][1]
        ),  # as the store tells it for a dead worker
    ]
    show(page, tmp_path, events)
    expect(page.locator(".bar")).to_have_text(
        ["began earlier", "crashed", "next run", "killed · worker lost"]
    )
    expect(page.locator(".bar.unsure")).to_have_text(["crashed", "killed · worker lost"])
    expect(page.locator(".band.gap")).to_have_count(1)
    expect(page.locator("#notices")).to_contain_text("could not be read: 1")

    show(page, tmp_path, [])
    expect(page.locator("#notices")).to_have_text("This run has no leases.")


def call(id, start, end, **fields):
    fields = {"lease": id, "executor": "a", "role": "reviewer", **fields}
    return CallFinished(time=1000 + end, seconds=end - start, **fields)


def in_order(*events):
    return sorted(events, key=lambda event: event.time)


def recorded(path, work, *executors):
    """The journal at ``path`` after ``work`` has had a roster. The browser's own loop has this thread."""

    async def run():
        bus = EventBus()
        with journal(bus, path):
            async with open_roster(executors, bus=bus) as roster:
                await work(roster)

    with anyio.from_thread.start_blocking_portal() as portal:
        portal.call(run)
    return list(read_journal(path))


def assert_inside(inner, outer):
    inner, outer = inner.bounding_box(), outer.bounding_box()
    for edge, size in [("x", "width"), ("y", "height")]:
        assert outer[edge] - 1 <= inner[edge] <= outer[edge] + outer[size] - inner[size] + 3


def test_every_call_of_a_hold_is_drawn_inside_it_and_listed_with_its_outcome(page, tmp_path):
    async def work(roster):
        for label in "wxyz":
            async with roster.hold("coder", label=label) as coder:
                await coder.ask("one")
                with pytest.raises(BadRequest):
                    await coder.ask("two")
                await coder.ask("three")

    model = ScriptedModel(*["ok", BadRequest("no"), "ok"] * 4, usage=Usage(cost=0.25), delay=0.02)
    events = recorded(tmp_path / "run.jsonl", work, Executor("a", model, roles={"coder"}))
    of_first_release = [attrs.evolve(e, lease=None) if isinstance(e, CallFinished) else e for e in events]
    for saved in (events, of_first_release):
        show(page, tmp_path, saved)
        expect(page.locator(".bar")).to_have_text([f"{label} · 1 failed" for label in "wxyz"])
        expect(column(page, "calls", "Outcome")).to_have_text(["ok", "bad request", "ok"] * 4)
    figure(page, "Failed calls").get_by_text("4").click()
    expect(column(page, "calls", "Call")).to_have_text(list("wxyz"))
    page.locator("#calls").get_by_role("button", name="y").click()
    expect(page.locator(".strip.failed.chosen")).to_be_focused()
    expect(page.locator(".strip.chosen")).to_be_in_viewport()
    assert_inside(page.locator(".strip.chosen"), page.locator(".bar", has_text="y ·"))
    expect(page.locator("#tip")).to_contain_text(re.compile("outcomebad request.*attempt1.*cost.*lasted"))
    page.locator("#find").fill("failed")
    page.locator("#find").press("Enter")
    page.locator(".strip.failed").first.hover(timeout=3000)  # the bar that is chosen does not cover it


def test_calls_sort_by_time_and_cost_and_filter_by_independence(page, tmp_path):
    events = in_order(
        *lease("1", 0, 10, label="home"),
        *lease("2", 10, 20, label="cart", purpose="tests", independent=False, because="out"),
        call("1", 0, 1, label="dear", cost=3.0),
        call("1", 1, 9, label="slow", cost=0.00004, attempt=2),
        call("2", 11, 13, label="own", independent=False),
    )
    show(page, tmp_path, events)
    page.locator("#order").select_option("slowest")
    expect(column(page, "calls", "Time")).to_have_text(["8.0 s", "2.0 s", "1.0 s"])
    expect(column(page, "calls", "Attempt")).to_have_text(["2", "1", "1"])
    page.locator("#order").select_option("costliest")
    expect(column(page, "calls", "Cost")).to_have_text(["$3.00", "$0.00004", "unknown"])
    page.get_by_role("checkbox", name="Not independent").check()
    expect(column(page, "calls", "Call")).to_have_text(["own"])


def test_a_death_that_is_noticed_late_shades_the_time_until_the_restart(page, tmp_path):
    lives = {"old": lease("1", 0, 10, label="old"), "new": lease("2", 20, 40, label="new")}
    events = [Relayed(origin=name, time=e.time, event=e) for name, life in lives.items() for e in life]
    show(page, tmp_path, [*events, Relayed(origin="old", event=Lagged(time=1040, missed=0, reason="died"))])
    old, gap = (page.locator(each).first.bounding_box() for each in (".bar", ".band.gap"))
    assert (gap["x"], gap["width"]) == pytest.approx((old["x"] + old["width"], old["width"]), abs=3)


def test_a_comb_does_not_pass_for_its_first_member(page, tmp_path):
    events = in_order(
        *lease("long", 0, 100, slot=2),
        *(e for n in range(9) for e in lease(f"a{n}", n / 10, n / 10 + 0.05, role="coder")),
        *(
            e
            for n in range(9)
            for e in lease(f"b{n}", n / 10, n / 10 + 0.05, slot=1, role=("coder", "judge")[n % 2])
        ),
        LeaseWaiting(time=1000.05, lease="a1", role="coder", report="busy"),
        LeaseWaiting(time=1000.15, lease="w", role="coder", report="busy"),
        LeaseAbandoned(time=1000.2, lease="w", role="coder", reason="timeout", waited=0.05),
    )
    show(page, tmp_path, events)
    coders, mixed = page.locator(".lease.dense").all()
    assert style(coders, "backgroundImage") != style(mixed, "backgroundImage")
    expect(page.locator(".wait.abandoned")).to_have_count(1)


def test_a_cost_that_is_unknown_or_tiny_is_never_zero(page, tmp_path):
    events = [
        call(None, 0, 1, executor="command"),
        call(None, 0, 1, executor="broken command", outcome="error"),
        call(None, 0, 1, executor="cheap", cost=0.00004, estimated=True),
        call(None, 0, 1, executor="free", cost=0.0),
    ]
    show(page, tmp_path, events)
    expect(column(page, "executors", "Cost")).to_have_text(["unknown", "unknown", "$0.00004", "$0.00"])
    expect(figure(page, "Cost")).to_have_text("≥ $0.00004")
    expect(figure(page, "Tokens")).to_have_text("unknown")
    expect(page.locator(".figure .note").last).to_have_text("4 calls · 1 unpriced · 1 estimated")


def test_each_lease_that_was_not_independent_can_be_reached_with_its_task_and_reason(page, tmp_path):
    marked = {"independent": False, "because": "nobody"}
    show(page, tmp_path, [e for n in range(30) for e in lease(str(n), n, n + 1, label=f"task {n}", **marked)])
    figure(page, "Not independent").get_by_text("30").click()
    expect(page.locator("#self-reviews h2")).to_be_in_viewport()
    page.locator("#self-reviews").get_by_role("button", name="Show more").click()
    expect(column(page, "self-reviews", "Why")).to_have_text(["nobody else has the role"] * 30)
    page.get_by_role("button", name="task 0").click()
    expect(page.locator(".bar.chosen")).to_have_text("task 0 · not independent")


def reviewer(**options):
    return Executor("a", ScriptedModel(by_lens(), **options), roles={"reviewer"}, slots=7)


def test_a_review_that_timed_out_is_shown_as_cut_off(page, tmp_path):
    async def work(roster):
        await review(DIFF, roster, timeout=1.5)

    show(page, tmp_path, recorded(tmp_path / "run.jsonl", work, reviewer(delay=600)), "Cut off")
    expect(page.locator("#notices")).to_have_text(re.compile("7 questions .* 7 cut off by the timeout"))
    expect(figure(page, "Failed calls")).not_to_have_text("0")
    expect(page.locator(".bar.lease.cut-off").first).to_contain_text("cut off")
    expect(page.locator(".bar.lease:not(.cut-off)")).to_have_count(0)


def test_a_review_s_bars_begin_with_the_lens_and_its_rerun_shows_its_cached_answers(page, tmp_path):
    async def work(roster):
        with scope(label="main...feature/" + "a-very-long-branch-name-" * 5):
            await review(DIFF, roster, cache=tmp_path / "cache")

    show(page, tmp_path, recorded(tmp_path / "first.jsonl", work, reviewer(delay=0.3)))
    expect(page.locator(".bar.lease")).to_have_text([re.compile(r"^\w+ lens · ")] * 7)
    show(page, tmp_path, recorded(tmp_path / "again.jsonl", work, reviewer(delay=0.3)))
    expect(page.locator(".bar.answer")).to_have_text([re.compile(r"^\w+ lens · cached$")] * 7)
    expect(column(page, "answers", "Executor")).to_have_text(["a"] * 7)
    expect(page.locator("#notices")).to_be_empty()


def numbered(*events):
    return [attrs.evolve(event, seq=seq) for seq, event in enumerate(in_order(*events), 1)]


def test_a_killed_run_ends_where_its_journal_does_and_the_next_is_a_run_of_its_own(page, tmp_path):
    killed = numbered(*lease("1", 0, None, label="dead"), *lease("2", 1, 4, slot=1, label="done"))
    second = numbered(*(event for n in range(4) for event in lease(f"b{n}", 10 + n, 11 + n, label="next")))
    show(page, tmp_path, killed + second, "2 runs · 1 did not finish")
    expect(page.locator("#runs button")).to_have_text([re.compile("did not finish$"), re.compile("4.0 s$")])
    expect(figure(page, "Duration")).to_have_text("8.0 s")
    dead, after = page.locator(".bar.unsure").bounding_box(), page.get_by_text("next").first.bounding_box()
    assert dead["x"] + 2 * dead["width"] < after["x"]
    page.locator("#runs button").last.click()
    expect(page.locator(".bar")).to_have_text(["next"] * 4)


def test_processes_that_write_one_journal_side_by_side_are_one_run(page, tmp_path):
    one = numbered(*lease("a1", 0, 5, label="one"), *lease("a2", 6, 9, label="one"))
    other = numbered(*lease("b1", 1, 4, label="other"), *lease("b2", 7, 8, label="other"))
    show(page, tmp_path, in_order(*one, *other))
    expect(page.locator(".lane")).to_have_text(["0oneone", "0otherother"])


def test_the_keys_go_on_when_the_bar_that_had_the_focus_has_left_the_view(page, tmp_path):
    show(page, tmp_path, [*lease("1", 0, 1, label="first"), *lease("2", 1, 10, label="second")])
    page.locator(".bar").first.focus()
    for key, bars in [("ArrowRight", ["second"]), ("ArrowLeft", ["first", "second"])]:
        for _ in range(3):
            page.keyboard.press(key)
        expect(page.locator(".bar")).to_have_text(bars)


def test_a_drag_moves_the_bars_with_the_pointer_and_brings_in_those_beyond_the_edge(page, tmp_path):
    show(page, tmp_path, [e for n in range(10) for e in lease(str(n), n, n + 1, label=f"n{n}")])
    page.locator("#timeline").press("+")
    expect(page.locator(".bar", has_text="n1")).to_have_count(0)
    box = page.locator(".bar", has_text="n4").bounding_box()
    page.mouse.move(box["x"] + 10, box["y"] + 5)
    page.mouse.down()
    for moved in (100, 200, 300):
        page.mouse.move(box["x"] + 10 + moved, box["y"] + 5)
        page.evaluate("new Promise(requestAnimationFrame)")
        assert page.locator(".bar", has_text="n4").bounding_box()["x"] == pytest.approx(
            box["x"] + moved, abs=2
        )
    expect(page.locator(".bar", has_text="n1")).to_be_in_viewport()
    expect(page.locator(".bar", has_text="n8")).to_have_count(0)


def test_the_wheel_zooms_about_the_pointer_and_draws_anew_only_when_it_rests(page, tmp_path):
    page.clock.install(time=0)
    show(page, tmp_path, [e for n in range(10) for e in lease(str(n), n, n + 1, label=f"n{n}")])
    page.clock.pause_at(3600)
    bar = page.locator(".bar", has_text="n4")
    before, drawn = bar.bounding_box(), []
    for step in (1, 2, 3):
        wheel = {"ctrlKey": True, "deltaY": -30, "clientX": before["x"]}
        page.locator("#timeline").dispatch_event("wheel", wheel)
        page.clock.run_for(20)
        box = bar.bounding_box()
        assert (box["x"], box["width"]) == pytest.approx((before["x"], before["width"] * 1.105**step), abs=2)
        drawn.append(style(bar, "width"))
    page.clock.run_for(1000)
    assert drawn[0] == drawn[2] != style(bar, "width")
    assert bar.bounding_box() == pytest.approx(box, abs=2)


def test_a_search_counts_its_matches_and_jumps_to_each(page, tmp_path):
    events = in_order(
        ExecutorJoined(time=1000, executor="idle"),
        *lease("1", 0, 1, executor="claude", label="home"),
        *lease("2", 500, 501, executor="qwen", label="cart", independent=False),
        *lease("3", 900, 901, executor="claude", label="help"),
    )
    show(page, tmp_path, events)
    find, matches = page.locator("#find"), page.locator("#matches")
    page.locator("#timeline").press("/")
    page.keyboard.type("Claudx")
    page.keyboard.press("Backspace")
    expect(find).to_have_value("Claud")
    expect(matches).to_have_text("2 matches")
    for key, place, label in [("Enter", 1, "home"), ("Enter", 2, "help"), ("Shift+Enter", 1, "home")]:
        find.press(key)
        expect(matches).to_have_text(f"{place} of 2")
        expect(page.locator(".bar.chosen")).to_have_text(label)
    for words, chosen in [("not independent", "cart · not independent"), ("idle", "idle")]:
        find.fill(words)
        expect(matches).to_have_text("1 match")
        page.get_by_label("Next match").click()
        expect(page.locator(".chosen")).to_have_text(chosen)
    find.fill("nothing like it")
    expect(matches).to_have_text("No match")
    expect(page.locator(".dim")).to_have_count(0)
    find.press("Tab")
    expect(page.get_by_label("Zoom out")).to_be_focused()


def test_a_phone_tells_forty_long_names_apart_and_shows_their_failures(page, tmp_path):
    names = [f"eu-west-1/production/anthropic/claude-sonnet-reviewer-{n:02}" for n in range(40)]
    events = [
        e
        for name in names
        for e in (*lease(name, 0, 1, executor=name), call(name, 0, 1, executor=name, outcome="outage"))
    ]
    page.set_viewport_size({"width": 390, "height": 800})
    show(page, tmp_path, events)
    are_whole = "nodes => nodes.length === 40 && nodes.every(node => node.scrollWidth <= node.clientWidth)"
    for cells in (page.locator(".who .name"), column(page, "executors", "Executor")):
        expect(cells).to_have_text(names)
        assert cells.evaluate_all(are_whole)
    failed = column(page, "executors", "Failed").last
    failed.scroll_into_view_if_needed()
    expect(failed).to_be_in_viewport(ratio=0.99)
    expect(failed).to_have_text("1")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_roles_differ_in_colour_and_right_to_left_parts_keep_their_places(page, tmp_path):
    roles = ["coder", "reviewer", "ab", "ba", *(f"role{n}" for n in range(10))]
    words = {"purpose": "אבטחה", "label": "الصفحة 12"}
    events = [e for slot, role in enumerate(roles) for e in lease(role, 0, 1, role=role, slot=slot, **words)]
    show(page, tmp_path, events)
    for scheme, marks in itertools.product(["light", "dark"], [".swatch.role", ".bar"]):
        page.emulate_media(color_scheme=scheme)
        colours = page.locator(marks).evaluate_all("all => all.map(n => getComputedStyle(n).backgroundColor)")
        assert len(set(colours)) == len(roles)
    purpose, label = (page.locator(".bar").first.get_by_text(text).bounding_box() for text in words.values())
    assert purpose["x"] + purpose["width"] < label["x"]
    assert_fits(page)


def test_ten_thousand_calls_make_a_small_page_in_which_the_one_failure_is_found(page, tmp_path):
    events = []
    for n in range(10_000):
        where = {"executor": f"e{n % 10}", "label": f"task {n}"}
        start, outcome = n // 40, "refusal" if n == 7777 else "ok"
        leased, released = lease(str(n), start, start + 0.9, slot=n // 10 % 4, independent=n % 3 > 0, **where)
        events += [leased, call(str(n), start, start + 0.9, outcome=outcome, **where), released]
    show(page, tmp_path, events)
    expect(page.locator(".strip.failed")).to_have_count(1)
    for _ in range(4):
        page.locator("#timeline").press("+")
        assert page.evaluate("new Promise(requestAnimationFrame).then(() => document.all.length)") < 6000
    page.get_by_role("checkbox", name="Failed").check()
    page.locator("#calls").get_by_role("button", name="task 7777").click()
    expect(page.locator(".strip.chosen")).to_be_in_viewport()
