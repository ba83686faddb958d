"""A counter as a pykka actor, which has a thread of its own."""

import pykka

from ..stopwatch import Stopwatch


class Counter(pykka.ThreadingActor):
    total = 0

    def on_receive(self, message: int) -> int:
        self.total += message
        return self.total


def actor(verb: str, count: int) -> dict[str, float]:
    counter = Counter.start()
    send = getattr(counter, verb)
    try:
        for rounds in (500, count):
            before, watch = counter.ask(0), Stopwatch()
            for _ in range(rounds):
                send(1)
            assert counter.ask(0) == before + rounds
        return watch.per(count)
    finally:
        counter.stop()
