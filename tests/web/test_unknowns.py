"""The dashboard says what it cannot see or no longer knows, in Chromium."""

import re
import signal
import sqlite3
from contextlib import closing

import httpx2
import pytest
from playwright.sync_api import expect

from roster import open_roster, scope
from roster.events import Lagged, open_feed
from roster.models import AuthenticationFailed
from tests.support.valkey import valkey_server  # noqa: F401
from tests.web.pages import column, executor, figure, site  # noqa: F401
from tests.web.processes import read_until, serve

CONFIG = """
[executors.big]
provider = "command"
command = ["true"]
roles = ["coder"]
"""


def address_of(server):
    return read_until(server, r"http://[\d.]+:\d+")[0]


def test_serve_on_sqlite_says_what_it_cannot_see_and_when_it_hangs_is_disconnected(page, tmp_path):
    (tmp_path / "roster.toml").write_text(CONFIG)
    with serve("--config", tmp_path / "roster.toml") as server:
        page.goto(address_of(server))
        expect(page.locator("#state")).to_have_text("Live")
        expect(page.locator("#notices")).to_contain_text("Leases, waits and calls cannot be seen")
        expect(page.locator("#waits")).to_have_text("Waits cannot be seen from here.")
        for name in ("Slots in use", "Waiting", "Cost"):
            expect(figure(page, name)).to_have_text("?")
        server.send_signal(signal.SIGSTOP)
        expect(page.locator("#state")).to_have_text("Disconnected", timeout=15_000)
        expect(page.locator("#notices")).to_contain_text("This is how things stood at")
        server.send_signal(signal.SIGCONT)
        expect(page.locator("#state")).to_have_text("Live")


def test_serve_on_sqlite_follows_the_config_s_feed_and_allowances(page, site, tmp_path):
    store, feed = (f"sqlite:///{tmp_path}/{name}.db" for name in ("store", "feed"))
    settings = f'store = "{store}"\nfeed = "{feed}"\n[allowances.acme]\ncost = 3\n'
    (tmp_path / "roster.toml").write_text(settings + CONFIG)
    worker = site.open(executor("big", "coder"), store=store, feed=site.enter(open_feed(feed)))

    async def work(label):
        with scope(tenant="acme"):
            await worker.seat("coder", label=label).ask("hi")

    site.call(work, "earlier")
    with serve("--config", tmp_path / "roster.toml") as server:
        page.goto(address_of(server))
        expect(column(page, "calls", "Call")).to_have_text(["earlier"])
        site.call(work, "later")
        with site.block(worker.lease("coder", label="now")):
            expect(figure(page, "Slots in use")).to_have_text("1")
        expect(figure(page, "Slots in use")).to_have_text("0")
        expect(column(page, "calls", "Call")).to_have_text(["later", "earlier"])
        expect(column(page, "allowances", "Used")).to_have_text("100%")
        expect(page.locator("#notices")).to_be_empty()


def test_a_death_in_the_feed_ends_the_leases_of_that_process_alone(page, site, tmp_path):
    feed = site.enter(open_feed(f"sqlite:///{tmp_path}/feed.db"))
    site.enter(site.open(executor("big", "coder"), feed=feed).lease("coder", label="alive"))
    other = site.enter(open_roster([executor("big", "coder")], feed=feed))
    site.enter(other.lease("coder", label="dead"))
    site.open(executor("big", "coder"), feed=feed, start=False)
    page.goto(site.serve())
    expect(figure(page, "Slots in use")).to_have_text("2")
    other.bus.publish(Lagged(missed=0, reason="died"))
    expect(page.locator(".bar.unsure")).to_have_text(["dead"])
    expect(figure(page, "Slots in use")).to_have_text("1")
    page.reload()
    expect(page.locator(".bar.open")).to_have_text(["alive"])


def test_with_a_feed_history_outlives_a_reload_and_a_restart(page, site, tmp_path):
    feed, url = site.enter(open_feed(f"sqlite:///{tmp_path}/feed.db")), site.serve()
    with site.block(open_roster([executor("big", "coder")], feed=feed)) as site.roster:
        site.call(site.roster.seat("coder", label="before").ask, "hi")
        page.goto(url)
        expect(column(page, "calls", "Call")).to_have_text(["before"])
    roster = site.open(executor("big", "coder"), feed=feed)
    site.call(roster.seat("coder", label="after").ask, "hi")
    expect(column(page, "calls", "Call")).to_have_text(["after", "before"])
    expect(page.locator("#counted")).to_contain_text("counted since")  # so the figures have one of the two
    page.reload()
    expect(column(page, "calls", "Call")).to_have_text(["after", "before"])


def test_a_tab_opened_long_after_a_pause_has_its_true_start_and_shades_what_is_lost(page, site, tmp_path):
    store = f"sqlite:///{tmp_path}/store.db"
    with site.block(open_roster([executor("big", "coder")], store=store)) as earlier:
        site.call(earlier.exclude, "big", reason="upgrade")
    with closing(sqlite3.connect(tmp_path / "store.db")) as database, database:
        database.execute("UPDATE exclusion_facts SET since = since - 3 * 3600")
    site.open(executor("big", "coder"), store=store)
    page.goto(site.serve())
    expect(page.locator("#outs .why")).to_contain_text("since")
    page.locator(".band.out").hover(force=True)
    expect(page.locator("#tip")).to_contain_text("so far3 h 0 min")
    lost, lanes = page.locator(".band.gap").bounding_box(), page.locator(".backdrop").bounding_box()
    assert lost["x"] <= lanes["x"] < lanes["x"] + lanes["width"] / 2 < lost["x"] + lost["width"]


def test_without_its_store_the_data_is_old_and_after_a_restart_a_wait_keeps_its_age(
    page, site, valkey_server
):
    worker = site.open(executor("big", "coder"), store=valkey_server.url, lease_ttl=120)
    site.enter(worker.lease("coder", label="home"))
    watcher = site.open(store=valkey_server.url, start=False)
    waiter = site.portal.start_task_soon(worker.seat("coder", label="cart").ask, "hi")
    url = site.serve()
    page.goto(url)
    expect(page.locator("#waits .when")).to_have_text(re.compile(r"^([2-9]|\d\d)\.\d s"))
    [before] = site.call(watcher.snapshot).waiters

    valkey_server.stop()
    expect(page.locator("#state")).to_have_text("Old data")
    expect(page.locator("#waits-title")).to_have_text(re.compile(r"Waiting at \d\d:.* \(1\)"))
    expect(page.locator("#notices")).to_contain_text("This is how things stood at")
    width, age = page.locator(".bar.lease").bounding_box()["width"], page.locator("#waits .when").inner_text()
    page.wait_for_timeout(1200)  # past the next status
    assert page.locator(".bar.lease").bounding_box()["width"] == width
    assert page.locator("#waits .when").inner_text() == age

    valkey_server.start()
    expect(page.locator("#state")).to_have_text("Live")
    [after] = httpx2.get(f"{url}/status", trust_env=False).json()["waiters"]
    assert after["since"] == pytest.approx(before.since, abs=1)
    assert float(page.locator("#waits .when").inner_text().split()[0]) > float(age.split()[0]) + 1
    waiter.cancel()


def test_no_worker_is_said_and_a_bad_key_is_shown_by_worker(page, site, valkey_server):
    site.open(store=valkey_server.url, start=False)
    url = site.serve()
    page.goto(url)
    expect(page.locator("#notices")).to_contain_text("No worker is running")
    for name in ("Slots in use", "Out"):
        expect(figure(page, name)).to_have_text("?")
    expect(page.locator("#waits")).not_to_contain_text("Nobody")

    one, other = (site.enter(open_roster([executor("big", "coder")], store=valkey_server.url)) for _ in "12")
    site.call(one.report, "big", AuthenticationFailed("a bad key"))
    expect(page.locator(".who .about")).to_have_text("out in 1 of 2 workers")
    expect(page.locator("#outs li")).to_have_text(re.compile(r"big · worker \d+\..*a bad key"))
    assert httpx2.get(f"{url}/healthz", trust_env=False).status_code == 200

    site.call(other.report, "big", AuthenticationFailed("a bad key"))
    expect(page.locator(".who .about")).to_have_text("out in 2 of 2 workers")
    expect(page.locator("#notices")).to_contain_text("big is out in every worker")
    health = httpx2.get(f"{url}/healthz", trust_env=False)
    assert (health.status_code, "big" in health.json()["problems"][0]) == (503, True)
