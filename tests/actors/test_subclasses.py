"""A subclass may use the names of Actor's tools for something of its own."""

from dataclasses import field, make_dataclass
from types import SimpleNamespace
from unittest import mock

import anyio
import attrs
import pytest

from roster.actors import Actor, open_supervisor
from tests.actors.cast import Puppet
from tests.support.clock import anyio_backend  # noqa: F401

pytestmark = pytest.mark.anyio


class Reader(Actor):
    async def receive(self, name):
        return getattr(self, name)


def set_on_instance(name):
    actor = Reader()
    setattr(actor, name, "mine")
    return actor


def set_through_a_mixins_property(name):
    shouted = property(lambda self: self.kept.lower(), lambda self, value: setattr(self, "kept", value))
    actor = type("Mine", (Reader, type("Mixin", (), {name: shouted})), {})()
    setattr(actor, name, "MINE")
    return actor


def as_dataclass(**options):
    return lambda name: make_dataclass("Mine", [name, "url"], bases=(Reader,), **options)("mine", "url")


WAYS = {
    "instance attribute": set_on_instance,
    "class attribute": lambda name: type("Mine", (Reader,), {name: "mine"})(),
    "mixin after Actor": lambda name: type("Mine", (Reader, type("Mixin", (), {name: "mine"})), {})(),
    "mixin's property": set_through_a_mixins_property,
    "dataclass": as_dataclass(),
    "frozen dataclass with slots": as_dataclass(frozen=True, slots=True),
    "dataclass default": lambda name: make_dataclass(
        "Mine", [(name, str, field(default="mine"))], bases=(Reader,)
    )(),
    "attrs": lambda name: attrs.make_class("Mine", [name], bases=(Reader,), frozen=True)("mine"),
    "proxy": lambda name: type(
        "Mine",
        (Reader,),
        {"__getattr__": lambda _, wanted: getattr(SimpleNamespace(**{name: "mine"}), wanted)},
    )(),
}


@pytest.mark.parametrize("way", WAYS)
async def test_a_subclass_keeps_what_it_has_under_a_tools_name(way):
    async with open_supervisor() as supervisor:
        for name in ("after", "every", "spawn", "subscribe", "watch"):
            ref = await supervisor.spawn(lambda name=name: WAYS[way](name))
            assert await ref.ask(name) == "mine"


async def test_a_subclass_that_has_taken_a_name_still_reaches_the_tool():
    class Poller(Puppet):
        def __init__(self):
            super().__init__(log)
            self.every = 30

        async def on_start(self):
            Actor.every(self, self.every, "poll")

        def after(self, delay, message):
            return super().after(2 * delay, message)

    log = []
    async with open_supervisor() as supervisor:
        await (await supervisor.spawn(Poller)).ask(lambda actor: actor.after(20, "later"))
        await anyio.sleep(61)
        assert log == ["poll", "later", "poll"]


def test_a_tool_can_be_patched_in_a_users_test():
    actor = Puppet()
    with mock.patch.object(actor, "every", return_value="patched"):
        assert actor.every(1, 0) == "patched"
    with pytest.raises(RuntimeError, match="not been started"):
        actor.every(1, 0)
