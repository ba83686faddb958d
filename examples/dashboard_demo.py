"""The dashboard over a busy roster, with scripted models and made-up prices. It runs offline.

    python examples/dashboard_demo.py [PORT]

Three coders write pages, and each page is reviewed through lenses. Now and then the local reviewer is
taken out, and an author has to review its own page. The small model has a rate, and sometimes fails.
"""

import itertools
import os
import random
import sys
import tempfile
from contextlib import suppress

import anyio
import uvicorn

from roster import Allowance, Executor, open_roster, scope
from roster.actors import open_supervisor
from roster.events import open_feed
from roster.models import BudgetExceeded, Outage, Reply, Usage
from roster.web import create_app

PAGES = ["home", "cart", "search", "login", "inbox", "help"]
LENSES = ["security", "logic", "tests"]
ALLOWANCES = {"acme": Allowance(cost=25), "globex": Allowance(tokens=1_000_000, period="day")}
dice = random.Random(7)


def scripted(*, dollars_per_million, failing=0.0):
    async def model(request, emit):
        if dice.random() < failing:
            await anyio.sleep(2)
            raise Outage("overloaded (scripted)")
        await anyio.sleep(dice.uniform(6.5, 9.5))
        tokens_in, tokens_out = dice.randint(4000, 12000), dice.randint(300, 1500)
        cost = (tokens_in + 5 * tokens_out) * dollars_per_million / 1e6
        usage = Usage(
            input_tokens=tokens_in, output_tokens=tokens_out, cached_tokens=tokens_in // 3, cost=cost
        )
        return Reply("This reply is scripted.", usage=usage)

    return model


async def review(roster, lens):
    with scope(purpose=lens):
        await roster.seat("reviewer").ask("Review the draft")


async def write_page(roster, page):
    async with roster.hold("coder", label=page) as coder:
        await coder.ask(f"Write the {page} page")
        async with anyio.create_task_group() as reviews:
            for lens in LENSES:
                reviews.start_soon(review, roster, lens)
    with scope(label=page, purpose="findings"):
        await roster.seat("verifier").ask("Check the findings")


async def serve_tenant(roster, tenant, pages):
    with scope(tenant=tenant):
        for page in pages:
            try:
                await write_page(roster, page)
            except* (BudgetExceeded, Outage):
                await anyio.sleep(10)


async def audit(feed):
    async with feed.follow("audit") as deliveries:
        async for delivery in deliveries:
            await anyio.sleep(0.5)
            await delivery.ack()


async def run_out_of_credit(roster):
    while True:
        await anyio.sleep(31)
        await roster.exclude("scripted-local", reason="usage limit reached (scripted)", seconds=75)
        await anyio.sleep(90)


async def main(port, folder):
    executors = [
        Executor(
            "scripted-large",
            scripted(dollars_per_million=3),
            roles={"coder", "reviewer"},
            slots=3,
        ),
        Executor("scripted-local", scripted(dollars_per_million=0), roles={"reviewer"}, slots=3, priority=0),
        Executor("scripted-small", scripted(dollars_per_million=1, failing=0.3), roles={"verifier"}, rpm=10),
    ]
    async with (
        open_feed(f"sqlite:///{folder}/feed.db") as feed,
        open_supervisor() as supervisor,
        open_roster(executors, allowances=ALLOWANCES, feed=feed, supervisor=supervisor) as roster,
        anyio.create_task_group() as tasks,
    ):
        pages = itertools.cycle(PAGES)
        for tenant in ("acme", "acme", "globex"):
            tasks.start_soon(serve_tenant, roster, tenant, pages)
        tasks.start_soon(audit, feed)
        tasks.start_soon(run_out_of_credit, roster)
        app = create_app(roster, token=os.environ.get("ROSTER_TOKEN"))
        await uvicorn.Server(uvicorn.Config(app, port=port)).serve()
        tasks.cancel_scope.cancel()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory() as folder:
        anyio.run(main, int(sys.argv[1]) if sys.argv[1:] else 8000, folder)
