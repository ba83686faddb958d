"""The store protocol, on each store."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from roster.runs import StoredRun
from roster.runs._stores.urls import open_store


@pytest.fixture
def store(url):
    with contextlib.closing(open_store(url)) as opened:
        assert opened.create("r", "head 0", ["m1"])
        yield opened


def test_an_id_is_taken_once_and_a_repeated_create_acts_once(store):
    assert store.create("r", "head 0", ["m1"])
    assert not store.create("r", "another", ["m1"])
    assert (store.load("r"), store.load("R"), store.ids()) == (
        StoredRun(0, "head 0", ["m1"], {}),
        None,
        ["r"],
    )


def test_a_save_replaces_the_head_appends_the_rest_and_acts_once_when_repeated(store):
    assert store.claim("r", "a", 0, 60) is None
    for revision, release in [(0, False), (0, False), (1, True), (1, True)]:
        assert store.save("r", "a", revision, "head", [f"m{revision + 2}"], ["x", "y"], release=release)
    assert store.load("r") == StoredRun(2, "head", ["m1", "m2", "m3"], {})
    assert not store.load("r", messages=False).messages
    assert (store.events("r", 1, 2), store.events("r", 4, 9)) == (["y", "x"], [])
    assert store.claim("r", "b", 2, 60) is None


def test_a_save_needs_the_claim_and_the_revision(store):
    assert not store.save("r", "a", 0, "bad", ["bad"], ["bad"], release=False)
    store.claim("r", "a", 0, 60)
    assert not store.save("r", "b", 0, "bad", ["bad"], ["bad"], release=False)
    assert not store.save("r", "a", 1, "bad", ["bad"], ["bad"], release=False)
    assert (store.load("r"), store.events("r", 0, 9)) == (StoredRun(0, "head 0", ["m1"], {}), [])


def test_a_live_claim_keeps_others_out_and_says_for_how_long(store):
    assert store.claim("r", "a", 7, 60) == 0
    assert store.claim("r", "a", 0, 60) is store.claim("r", "a", 0, 60) is None
    assert 30 < store.claim("r", "b", 0, 60) <= 60
    assert store.renew("r", "a", 600) and not store.renew("r", "b", 0) and not store.delete("r")
    assert store.claim("r", "b", 0, 60) > 500
    assert store.renew("r", "a", 0) and not store.renew("r", "a", 60)
    assert store.claim("r", "b", 0, 60) is None


def test_a_lapsed_claim_is_taken_and_its_worker_can_no_longer_write(store):
    store.claim("r", "a", 0, 0.01)
    while left := store.claim("r", "b", 0, 60):
        time.sleep(left)
    assert store.claim("r", "b", 0, 60) is None
    assert not store.renew("r", "a", 60) and not store.save("r", "a", 0, "late", [], [], release=False)
    assert store.save("r", "b", 0, "head 1", [], [], release=False)
    assert not store.save("r", "a", 0, "late", [], [], release=False)


def test_of_many_connections_one_gets_the_claim_and_one_answer_is_kept(store, url):
    def race(worker):
        with contextlib.closing(open_store(url)) as own:
            return own.claim("r", worker, 0, 60) is None, own.answer("r", "q1", worker)

    with ThreadPoolExecutor(8) as pool:
        claims, answers = zip(*pool.map(race, "abcdefgh"), strict=True)
    assert (sum(claims), sum(answers)) == (1, 1)
    assert store.answer("r", "q1", store.load("r").answers["q1"])


def test_many_connections_may_be_the_first_to_open_a_store(url):
    def create(run_id):
        with contextlib.closing(open_store(url)) as own:
            return own.create(run_id, "head", [])

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(create, "abcdefgh")) == [True] * 8


def test_nothing_is_left_of_a_deleted_run_and_nothing_brings_it_back(store):
    store.claim("r", "a", 0, 60)
    store.save("r", "a", 0, "head", ["m2"], ["e"], release=True)
    store.answer("r", "q1", "yes")
    assert store.delete("r") and store.delete("r")
    assert not store.answer("r", "q2", "yes") and store.claim("r", "a", 0, 60) == 0
    assert not store.renew("r", "a", 60) and not store.save("r", "a", 1, "x", [], [], release=False)
    assert store.ids() == [] and store.create("r", "new", [])
    assert (store.load("r"), store.events("r", 0, 9)) == (StoredRun(0, "new", [], {}), [])


def test_a_save_may_hold_more_items_than_a_script_can_unpack(store):
    store.claim("r", "a", 0, 60)
    assert store.save("r", "a", 0, "head", [], [str(n) for n in range(9000)], release=True)
    assert store.events("r", 8999, 9) == ["8999"]
