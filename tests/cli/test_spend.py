import csv
import io
import json
from datetime import UTC, datetime

import anyio
import pytest

from roster import Executor, open_roster, scope
from roster.config._internal import store_url
from roster.models import Usage
from roster.testing import ScriptedModel
from tests.support.project import project  # noqa: F401
from tests.support.valkey import shared_valkey, valkey_url  # noqa: F401


def spend(*calls, store=None):
    """Make a call for each tenant and cost."""

    async def main():
        for tenant, cost in calls:
            model = ScriptedModel(usage=Usage(input_tokens=1200, output_tokens=30, cost=cost))
            async with open_roster([Executor("a", model, roles="chat")], store=store_url(store)) as roster:
                with scope(tenant=tenant):
                    await roster.seat("chat").ask("hi")

    anyio.run(main)


def printed(project, *arguments):
    status, out, err = project.run("spend", *arguments)
    assert (status, err) == (0, "")
    return out


def test_the_table_shows_no_cost_as_zero_unless_it_is(project):
    spend(("acme", 1.5), ("acme", None), ("free", 0.0), ("local", None), (None, 0.00004))
    assert [" ".join(line.split()) for line in printed(project).splitlines()] == [
        "tenant calls tokens in tokens out cached cost",
        "(none) 1 1,200 30 0 $0.00004",
        "acme 2 2,400 60 0 at least $1.50 1 unpriced",
        "free 1 1,200 30 0 $0.00",
        "local 1 1,200 30 0 unknown 1 unpriced",
        "(total) 5 6,000 150 0 at least $1.50 2 unpriced",
    ]


def test_json_comes_from_the_configured_store_in_the_groups_asked_for(project, valkey_url):
    project.write_user(f'store = "{valkey_url}"')
    spend(("acme", None), store=valkey_url)
    names = {"tenant": "acme", "role": "chat", "day": datetime.now(UTC).date().isoformat()}
    counts = {"calls": 1, "input_tokens": 1200, "output_tokens": 30, "cached_tokens": 0}
    report = json.loads(printed(project, "--by", "Tenant, role", "--by", "day", "--format", "JSON"))
    assert report == [{**names, **counts, "cost": None, "unpriced": 1, "estimated": 0}]


def test_tenants_stay_text_in_a_terminal_and_a_spreadsheet(project):
    cells = {
        "=1+1": "'=1+1",
        " @SUM(A1)": "' @SUM(A1)",
        "a;-2": "a;'-2",
        "\t+1": "\\t+1",
        'x,"y"\n\x1b[2J': 'x,"y"\\n\\x1b[2J',
    }
    spend(*((tenant, None) for tenant in cells))
    rows = list(csv.DictReader(io.StringIO(printed(project, "--format", "csv"))))
    assert {(row["tenant"], row["cost"]) for row in rows} == {(cell, "") for cell in cells.values()}
    table = printed(project).splitlines()
    assert len(table) == len(cells) + 2 and all(line.isprintable() for line in table)


def test_since_takes_a_day_a_month_or_a_span(project):
    spend(("acme", 1.0))
    for since in ("2020-01-31", "2020-02", "7d"):
        assert "acme" in printed(project, "--since", since)
    assert printed(project, "--since", "2999-01") == "Nothing has been spent.\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--by", "tennant"], 'did you mean "tenant"'),
        (["--since", "2026-02-30"], "is not a day"),
        (["--since", "7"], "is not a day"),
    ],
)
def test_a_mistake_is_named(project, arguments, words):
    status, out, err = project.run("spend", *arguments)
    assert (status, out, words in err) == (2, "", True)
