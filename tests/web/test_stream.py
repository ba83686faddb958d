import anyio
import attrs
import pytest

from roster import Executor, open_roster
from roster.events import Event
from roster.testing import ScriptedModel
from roster.web import create_app
from roster.web._stream import UNWATCHED_LIFETIME
from tests.support.clock import anyio_backend  # noqa: F401
from tests.web.asgi import client, stream

pytestmark = pytest.mark.anyio


@attrs.frozen(kw_only=True)
class Ticked(Event):
    n: int


def opened():
    return open_roster([Executor("a", ScriptedModel(), roles={"reviewer", "judge"})])


@pytest.fixture
async def roster():
    async with opened() as roster:
        yield roster


def tick(roster, numbers):
    for n in numbers:
        roster.bus.publish(Ticked(n=n))


async def take(roster, role, label):
    async with roster.lease(role, label=label):
        pass


async def test_an_event_is_one_flat_object_with_its_origin(roster):
    label = "a\n\ndata: b\r\u2028\ud800"
    async with stream(create_app(roster)) as events:
        await take(roster, "reviewer", label)
        leased, released = await events.events(2)
    assert (leased["type"], leased["executor"], leased["label"]) == ("executor.leased", "a", label)
    assert (released["type"], released["seq"]) == ("executor.released", leased["seq"] + 1)
    assert leased["origin"]


async def test_an_event_must_meet_every_filter(roster):
    async with stream(create_app(roster), "type=lease.*,*.leased&role=judge&label=x&label=z") as events:
        for role, label in [("reviewer", "x"), ("judge", "x"), ("judge", "y"), ("judge", "z")]:
            await take(roster, role, label)
        seen = [(event["type"], event["role"], event["label"]) for event in await events.events(2)]
    assert seen == [("executor.leased", "judge", "x"), ("executor.leased", "judge", "z")]


@pytest.mark.parametrize("query", ["typ=x", "since=-1", "since=soon"])
async def test_a_mistaken_parameter_is_refused(roster, query):
    response = await client(create_app(roster)).get(f"/events?{query}")
    assert response.status_code == 400
    assert query.partition("=")[0] in response.json()["error"]


async def test_a_client_resumes_with_nothing_lost_or_repeated(roster):
    app = create_app(roster)
    async with stream(app) as events:
        await events.message(), await events.message()  # even one that has seen no event yet has an id
    tick(roster, range(600))
    seen = []
    for _ in range(3):
        async with stream(app, "since=0", last_id=events.last_id) as events:
            seen += await events.events(200)
    assert [event["n"] for event in seen] == list(range(600))


async def test_a_client_that_is_past_the_ring_is_told_how_much_it_missed(roster):
    app = create_app(roster)
    async with stream(app) as events:
        tick(roster, [-1])
        await events.event()
    tick(roster, range(20_000))
    async with stream(app, "type=ticked", last_id=events.last_id) as events:
        lagged, first = await events.events(2)
    assert lagged["type"] == "lagged"
    assert lagged["missed"] == first["n"] > 0


async def test_an_id_from_before_a_restart_is_not_taken_for_a_position():
    async with opened() as roster, stream(create_app(roster)) as events:
        tick(roster, range(3))
        await events.events(3)
    async with opened() as roster:
        tick(roster, range(10, 20))
        for last_id in (events.last_id, "999999", "nonsense"):
            async with stream(create_app(roster), "type=ticked", last_id=last_id) as again:
                reset, first = await again.events(2)
            assert (reset["type"], first["n"]) == ("stream.reset", 10)


async def test_a_status_follows_the_replay_and_repeats(roster):
    tick(roster, range(2))
    async with stream(create_app(roster), "status=1&since=0&type=ticked") as events:
        seen = await events.events(4)
    assert [event.get("n") for event in seen] == [0, 1, None, None]
    assert list(seen[3]["executors"]) == ["a"]


async def test_a_stream_ends_when_the_roster_closes():
    rosters = []
    app = create_app(lambda: rosters[0])

    async def read(task_status):
        async with stream(app) as events:
            task_status.started()
            await events.to_the_end()

    with anyio.move_on_after(2) as patience:
        async with anyio.create_task_group() as tasks, opened() as roster:
            rosters.append(roster)
            await tasks.start(read)
    assert not patience.cancelled_caught


async def test_under_an_unknown_server_a_stream_cannot_hold_up_shutdown_for_long(roster):
    start = anyio.current_time()
    async with stream(create_app(roster)) as events:
        await events.to_the_end()
    assert anyio.current_time() - start == pytest.approx(UNWATCHED_LIFETIME, abs=1)


async def test_a_client_that_reads_nothing_holds_up_nobody(roster):
    with anyio.move_on_after(2) as patience:
        async with stream(create_app(roster), buffer=0):
            for _ in range(50):
                await take(roster, "judge", "x")
    assert not patience.cancelled_caught
