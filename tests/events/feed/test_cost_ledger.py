import runpy
import sqlite3
from contextlib import closing
from pathlib import Path

import anyio

from roster.models import CallFinished
from tests.events.feed.stage import kept
from tests.web.processes import read_until, running

EXAMPLE = Path(__file__).parents[3] / "examples" / "cost_ledger.py"


def test_the_example_books_each_call_once_however_often_it_comes(tmp_path):
    url, ledger, example = (
        f"sqlite:///{tmp_path}/feed.db",
        tmp_path / "ledger.db",
        runpy.run_path(str(EXAMPLE)),
    )
    with running(EXAMPLE, "follow", url, ledger) as follower:
        anyio.run(example["work"], url)
        read_until(follower, r"'acme' owes \$0.50")
    with closing(sqlite3.connect(ledger)) as db:
        repeats = [example["book"](db, item) for item in anyio.run(kept, url, CallFinished)]
    assert repeats == ["'acme' owes $0.50", "'globex' owes $0.25", "'acme' owes $0.50"]
