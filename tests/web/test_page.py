"""The dashboard and the timeline file, in Chromium."""

import re
import socket
from contextlib import ExitStack
from functools import partial

import pytest
import uvicorn
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from roster import Executor, ExecutorLeased, ExecutorReleased, LeaseWaiting, open_roster
from roster.events import Lagged, UnknownEvent, journal, read_journal
from roster.models import CallFinished, Usage
from roster.testing import ScriptedModel
from roster.web import create_app
from roster.web._timeline import timeline_html

HOSTILE = [
    '<img src=x onerror="window.hit=1">',
    "</script><script>window.hit=1</script>",
    "<!--<script>$run ${script}",
    "\"'><svg onload=window.hit=1>",
    "__proto__",
]

WIDE_FONT = """() => {
    const sheet = new CSSStyleSheet();
    sheet.replaceSync("* { font-family: monospace !important; letter-spacing: 1em !important }");
    document.adoptedStyleSheets = [sheet];
}"""


class Site:
    """A roster and a real server, on threads of their own since the browser is driven synchronously."""

    def __init__(self, stack):
        self.stack = stack
        self.portal = stack.enter_context(start_blocking_portal())

    def enter(self, block):
        return self.stack.enter_context(self.portal.wrap_async_context_manager(block))

    def call(self, function, *args, **options):
        return self.portal.call(partial(function, *args, **options))

    def open(self, *executors):
        self.roster = self.enter(open_roster(executors, drain=0))
        return self.roster

    def serve(self, **options):
        app = Starlette(routes=[Mount("/ops/roster", create_app(lambda: self.roster, **options))])
        listener = self.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        config = uvicorn.Config(app, log_config=None, log_level="critical", timeout_graceful_shutdown=0)
        server = uvicorn.Server(config)
        self.stack.callback(self.portal.start_task_soon(server.serve, [listener]).result)
        self.stack.callback(setattr, server, "should_exit", True)
        return f"http://127.0.0.1:{listener.getsockname()[1]}/ops/roster"


@pytest.fixture
def site():
    with ExitStack() as stack:
        yield Site(stack)


def executor(id, *roles, slots=1):
    model = ScriptedModel(usage=Usage(input_tokens=1200, output_tokens=300, cost=1.5))
    return Executor(id, model, roles=roles, slots=slots)


def figure(page, name):
    return page.locator(".figure", has=page.get_by_text(name, exact=True)).locator(".value")


def style(locator, name):
    return locator.evaluate("(node, name) => getComputedStyle(node)[name]", name)


def test_the_dashboard_shows_leases_waits_exclusions_and_cost_as_they_happen(page, site):
    roster = site.open(executor("big", "coder"), executor("small", "judge", slots=2))
    site.enter(roster.hold("coder", label="home", purpose="draft"))
    page.goto(site.serve())
    expect(page.locator(".bar.lease.open")).to_have_text("home · draft")
    expect(page.locator(".group", has_text="small").locator(".lane")).to_have_count(2)

    site.enter(roster.lease("reviewer", avoid=["big"], borrow="big", label="home", purpose="security"))
    borrowed = page.locator(".bar.borrowed")
    expect(borrowed).to_have_text("home · security · borrowed")
    holder = page.locator(".bar", has_text="draft")
    assert style(borrowed, "backgroundImage") != style(holder, "backgroundImage")
    assert borrowed.bounding_box()["y"] > holder.bounding_box()["y"] + 20
    borrowed.focus()
    expect(page.locator("#tip")).to_contain_text("nobody else has the role")

    site.call(roster.exclude, "small", reason="upgrade", seconds=600)
    expect(page.locator("#outs li")).to_have_text(re.compile(r"smallback in 9 min \d+ supgrade"))
    expect(page.locator("#outs .when")).not_to_have_text(page.locator("#outs .when").text_content())
    verdict = site.portal.start_task_soon(roster.seat("judge", label="cart").ask, "judge it")
    expect(page.locator("#waits li")).to_have_text(re.compile("judge for cart.*small.*upgrade"))

    site.call(roster.resume, "small")
    verdict.result()
    expect(page.locator("#waits")).to_have_text("Nobody is waiting.")
    expect(figure(page, "Tokens")).to_have_text("1.5K")
    expect(figure(page, "Cost")).to_have_text("$1.50")
    expect(page.get_by_role("button", name="Pause")).to_have_count(0)


def test_a_lease_older_than_the_ring_shows_and_a_long_lived_tab_stays_small(page, site):
    async def churn(count):
        for n in range(count):
            async with roster.lease("judge", label=f"n{n}"):
                pass

    roster = site.open(executor("big", "coder"), executor("small", "judge"))
    site.enter(roster.hold("coder", label="ancient"))
    site.call(churn, 2500)
    page.goto(site.serve() + "/")
    expect(page.locator(".bar.open")).to_have_text(["ancient"])
    for round in range(5):
        site.call(churn, 1500)
        with site.portal.wrap_async_context_manager(roster.lease("judge", label=f"round {round}")):
            expect(page.locator(".bar.open", has_text=f"round {round}")).to_have_count(1)
    assert 5000 <= int(page.locator("#timeline").get_attribute("data-leases")) <= 6100
    assert page.locator(".bar").count() < 300
    expect(page.locator(".bar.open")).to_have_text(["ancient"])


def test_the_page_asks_for_the_token_and_then_pauses_and_resumes(page, site):
    roster = site.open(executor("org/big model?", "coder"))
    assert page.goto(site.serve(token="s3cret", token_for="everything")).status == 401
    page.locator("#token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.locator("#sign-in")).to_contain_text("refused")
    expect(page.locator("#main")).to_be_hidden()
    page.locator("#token").fill("s3cret")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#outs")).to_contain_text("until resumed")
    page.reload()
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#outs")).to_have_text("No executor is out.")
    assert site.call(roster.available, "coder") == 1


def test_the_page_says_when_it_is_cut_off_and_when_the_server_restarted(page, site):
    url = site.serve()
    with site.portal.wrap_async_context_manager(open_roster([executor("old", "coder")])) as site.roster:
        page.goto(url)
        expect(page.locator("#state")).to_have_text("Live")
    expect(page.locator("#state")).to_have_text("Disconnected")
    site.open(executor("new", "coder"))
    expect(page.locator(".who .name")).to_have_text("new")
    expect(page.locator("#notices")).to_contain_text("restarted")


def assert_only_text(page):
    for text in HOSTILE:
        expect(page.locator(".bar.lease", has_text=f"{text} · {text}")).to_have_count(1)
    expect(page.locator(".bar.lease", has_text="a\\u202eb\\u000a")).to_have_count(1)
    expect(page.locator("#outs .why")).to_have_text(HOSTILE[0])
    expect(page.locator("#waits")).to_contain_text(HOSTILE[1])
    expect(page.locator(".who .name").first).to_have_text("__proto__")
    page.locator(".bar.lease").first.evaluate("bar => bar.focus()")
    assert page.locator("img, svg, script").count() == 3  # the logo, the data and the page's script
    assert page.evaluate("window.hit") is None
    assert_fits(page)
    page.evaluate(WIDE_FONT)
    assert_fits(page)


def assert_fits(page):
    for width in (320, 360, 601, 961):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for control in page.locator(".tools > *").all():
            box = control.bounding_box()
            assert 0 <= box["x"] <= width - box["width"]


def test_hostile_text_stays_text_live_and_in_the_file(page, site, tmp_path):
    roster = site.open(executor("__proto__", HOSTILE[0], slots=6), executor("<b>", "judge"))
    url, requests = site.serve(), []
    page.on("request", lambda request: requests.append(request.url))
    with journal(roster.bus, tmp_path / "run.jsonl"):
        for text in [*HOSTILE, "a\u202eb\n" + "x" * 100_000]:
            site.enter(roster.lease(HOSTILE[0], label=text, purpose=text))
        site.call(roster.exclude, "<b>", reason=HOSTILE[0], seconds=600)
        waiter = site.portal.start_task_soon(roster.seat("judge", label=HOSTILE[1]).ask, "hi")
        page.goto(url)
        assert_only_text(page)
        waiter.cancel()
    assert all(request.startswith(url) for request in requests)

    file = show(page, tmp_path, read_journal(tmp_path / "run.jsonl"))
    assert_only_text(page)
    assert requests[-1] == file


def show(page, folder, events):
    file = folder / "run.html"
    file.write_text(timeline_html(events), encoding="utf-8")
    page.goto(file.as_uri())
    expect(page.locator("#state")).to_have_text("Finished run")
    return file.as_uri()


def lease(id, start, end, **fields):
    fields = {"lease": id, "executor": "a", "role": "reviewer", "slot": 0, **fields}
    yield ExecutorLeased(time=1000 + start, **fields)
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
    expect(page.locator("#waits li")).to_have_text("reviewer for long10.0 sa is busy")
    expect(figure(page, "Cost")).to_have_text("≥ $2.00")

    page.locator("#find").fill("LONG")
    expect(page.locator(".bar.dim")).to_have_text("short")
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
    ]
    show(page, tmp_path, events)
    expect(page.locator(".bar")).to_have_text(["began earlier", "crashed", "next run"])
    expect(page.locator(".bar.unsure")).to_have_text("crashed")
    expect(page.locator(".band.gap")).to_have_count(1)
    expect(page.locator("#notices")).to_contain_text("could not be read: 1")

    show(page, tmp_path, [])
    expect(page.locator("#notices")).to_have_text("This run has no leases.")
