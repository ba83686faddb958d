"""The live dashboard, in Chromium."""

import re

import anyio
from playwright.sync_api import expect

from roster import Allowance, Executor, open_roster, scope
from roster.actors import Actor, open_supervisor
from roster.events import journal, open_feed, read_journal
from roster.models import Outage
from roster.testing import ScriptedModel
from tests.web.pages import WIDE_FONT, assert_fits, column, executor, figure, show, site, style  # noqa: F401

HOSTILE = [
    '<img src=x onerror="window.hit=1">',
    "</script><script>window.hit=1</script>",
    "<!--<script>$run ${script}",
    "\"'><svg onload=window.hit=1>",
    "__proto__",
]


def test_the_dashboard_shows_leases_waits_exclusions_and_cost_as_they_happen(page, site):
    roster = site.open(executor("big", "coder"), executor("small", "judge", slots=2))
    site.enter(roster.hold("coder", label="home", purpose="draft"))
    page.goto(site.serve())
    expect(page.locator(".bar.lease.open")).to_have_text("draft · home")
    expect(page.locator(".group", has_text="small").locator(".lane")).to_have_count(2)

    site.enter(roster.lease("reviewer", avoid=["big"], borrow="big", label="home", purpose="security"))
    borrowed = page.locator(".bar.borrowed")
    expect(borrowed).to_have_text("security · home · borrowed")
    holder = page.locator(".bar", has_text="draft")
    assert style(borrowed, "backgroundImage") != style(holder, "backgroundImage")
    assert borrowed.bounding_box()["y"] > holder.bounding_box()["y"] + 20
    borrowed.focus()
    expect(page.locator("#tip")).to_contain_text("nobody else has the role")

    site.call(roster.exclude, "small", reason="upgrade", seconds=600)
    expect(page.locator("#outs li")).to_have_text(re.compile(r"smallback in 9 min \d+ supgrade · since"))
    expect(page.locator("#outs .when")).not_to_have_text(page.locator("#outs .when").text_content())
    verdict = site.portal.start_task_soon(roster.seat("judge", label="cart").ask, "judge it")
    expect(page.locator("#waits li")).to_have_text(re.compile("judge · cart.*small.*upgrade"))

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
        with site.block(roster.lease("judge", label=f"round {round}")):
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
    with site.block(open_roster([executor("old", "coder")])) as site.roster:
        page.goto(url)
        expect(page.locator("#state")).to_have_text("Live")
    expect(page.locator("#state")).to_have_text("Disconnected")
    site.open(executor("new", "coder"))
    expect(page.locator(".who .name")).to_have_text("new")
    expect(page.locator("#toast")).to_contain_text("restarted")
    expect(page.locator(".band.gap")).to_be_visible()  # what went before is lost, and does not look idle


def assert_only_text(page):
    for text in HOSTILE:
        expect(page.locator(".bar.lease", has_text=f"{text} · {text}")).to_have_count(1)
    expect(page.locator(".bar.lease", has_text="a\\u202eb\\u000a")).to_have_count(1)
    expect(page.locator("#outs .why")).to_contain_text(HOSTILE[0])
    expect(page.locator("#waits")).to_contain_text(HOSTILE[1])
    expect(page.locator(".who .name").first).to_have_text("__proto__")
    page.locator(".bar.lease").first.evaluate("bar => bar.focus()")
    assert page.locator("img, svg, script").count() == 3  # the logo, the data and the page's script
    assert page.evaluate("window.hit") is None
    assert_fits(page)
    page.evaluate(WIDE_FONT)
    assert_fits(page)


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

    file = show(page, tmp_path, read_journal(tmp_path / "run.jsonl"), "Did not finish")
    assert_only_text(page)
    assert requests[-1] == file


def test_a_hold_that_is_called_under_a_later_author_is_marked_counted_and_listed(page, site):
    async def review_its_own(hold):
        with scope(author="big"):
            await hold.ask("review")

    roster = site.open(executor("big", "reviewer"))
    hold = site.enter(roster.hold("reviewer", label="home"))
    page.goto(site.serve())
    expect(page.locator(".bar.lease")).to_have_text("home")
    for _ in range(2):
        site.call(review_its_own, hold)
    expect(column(page, "calls", "Outcome")).to_have_text(["ok · not independent"] * 2)
    expect(column(page, "executors", "Calls")).to_have_text("2")  # so a status has come since
    expect(page.locator(".bar.self-review")).to_have_text("home · not independent")
    expect(figure(page, "Not independent")).to_have_text("1")
    expect(column(page, "self-reviews", "Why")).to_have_text("it became the author while it was held")


def test_five_waiters_and_three_exclusions_are_counted_and_all_in_sight(page, site):
    roster = site.open(*(executor(id, "judge") for id in "abc"))
    for id in "abc":
        site.call(roster.exclude, id, reason="upgrade", seconds=600)
    waiters = [site.portal.start_task_soon(roster.seat("judge", label=f"n{n}").ask, "hi") for n in range(5)]
    page.goto(site.serve())
    expect(page.locator("#waits-title")).to_have_text("Waiting now (5)")
    expect(page.locator("#outs-title")).to_have_text("Out now (3)")
    for rows, count in [("#waits", 5), ("#outs", 3)]:
        expect(page.locator(f"{rows} li")).to_have_count(count)
        assert page.locator(rows).evaluate("list => list.scrollHeight <= list.clientHeight")
    for waiter in waiters:
        waiter.cancel()


def test_a_second_click_on_pause_is_no_second_action_and_a_notice_is_on_screen(page, site):
    roster = site.open(*(executor(f"e{n:02}", "coder") for n in range(20)))
    page.goto(site.serve(token="s3cret"))
    button = page.locator("#executors tr", has_text="e19").get_by_role("button")
    button.click()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#toast")).to_have_text("Could not pause e19: no token was given")
    expect(page.locator("#toast")).to_be_in_viewport(ratio=1)
    expect(page.locator("#state")).to_be_in_viewport()
    expect(page.locator("#figures")).not_to_be_in_viewport()

    page.evaluate("sessionStorage.setItem('roster.token', 's3cret')")
    page.reload()
    orders = []
    page.on("request", lambda request: request.method == "POST" and orders.append(request.url))
    # The second click comes just as the page shows the result of the first.
    button.evaluate("""button => {
        const again = new MutationObserver(() => (again.disconnect(), queueMicrotask(() => button.click())));
        again.observe(document.getElementById("outs"), {childList: true});
        button.click();
    }""")
    expect(button).to_have_text("Resume")
    assert [order.rpartition("/")[2] for order in orders] == ["pause"]
    assert site.call(roster.available, "coder") == 19


class Stuck(Actor):
    async def receive(self, message):
        await anyio.sleep_forever()


def test_it_shows_rates_trials_allowances_mailboxes_and_followers(page, site, tmp_path):
    async def work():
        with scope(tenant="acme"):
            await roster.seat("coder").ask("hi")
        for _ in range(3):
            await roster.report("flaky", Outage("down"))
        stuck = await supervisor.spawn(Stuck, name="indexer")
        for number in range(4):
            await stuck.tell(number)
        async with feed.follow("audit") as deliveries:
            await (await anext(deliveries)).ack()

    feed = site.enter(open_feed(f"sqlite:///{tmp_path}/feed.db"))
    supervisor = site.enter(open_supervisor(drain=0))
    roster = site.open(
        executor("big", "coder", rpm=1),
        Executor("flaky", ScriptedModel(), roles={"judge"}),
        allowances={"idle": Allowance(tokens=10, period="day"), "acme": Allowance(cost=2)},
        feed=feed,
        supervisor=supervisor,
    )
    site.call(work)
    page.goto(site.serve())
    expect(column(page, "executors", "Left this minute")).to_have_text(["0 of 1 requests", ""])
    expect(page.locator(".who", has_text="big")).to_contain_text("rate spent · room in")
    expect(page.locator("#outs .when")).to_contain_text("trial")
    spent = ["$1.50 of $2.00 · this month", "0 of 10 tokens · today"]
    expect(column(page, "allowances", "Spent")).to_have_text(spent)
    expect(column(page, "allowances", "Used")).to_have_text(["75%", "0%"])
    indexer = page.locator("#actors tr", has_text="indexer").locator("td")
    expect(indexer).to_have_text(["indexer", re.compile("busy"), "3", "0"])
    audit = page.locator("#followers tbody td")
    expect(audit).to_have_text(["audit", "none", re.compile("^[1-9]"), re.compile(" s$")])
    assert_fits(page)
