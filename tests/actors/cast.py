"""Actors and checks that these tests share."""

import inspect

import anyio

from roster.actors import Actor


class Boom(Exception):
    pass


class Puppet(Actor):
    """Calls a message that is a function, raises one that is an error, and logs and echoes any other."""

    def __init__(self, log=None, name="puppet", start=None, stop=None):
        self.log = [] if log is None else log
        self.name, self.starting, self.stopping = name, start, stop

    async def on_start(self):
        if self.starting:
            await self.starting(self)
        self.log.append(f"start {self.name}")

    async def receive(self, message):
        if isinstance(message, BaseException):
            raise message
        if callable(message):
            result = message(self)
            return await result if inspect.isawaitable(result) else result
        self.log.append(message)
        return message

    async def on_stop(self):
        if self.stopping:
            await self.stopping(self)
        self.log.append(f"stop {self.name}")


async def spawn(supervisor, log=None, name="puppet", start=None, stop=None, **options):
    return await supervisor.spawn(lambda: Puppet(log, name, start, stop), name=name, **options)


async def settle():
    """On the virtual clock, a sleep ends only when every other task is waiting."""
    await anyio.sleep(0.001)


async def occupy(ref):
    """Keep the actor busy until the returned event is set."""
    gate = anyio.Event()
    await ref.tell(lambda _: gate.wait())
    await settle()
    return gate


async def outcome(awaitable, into=None):
    try:
        result = await awaitable
    except Exception as error:
        result = error
    if into is not None:
        into.append(result)
    return result


def forever(_):
    return anyio.sleep_forever()


def after_first(action):
    """A start hook that does nothing the first time."""
    starts = []

    async def hook(actor):
        starts.append(actor)
        if len(starts) > 1:
            await action(actor)

    return hook


async def explode(_):
    raise Boom("no")
