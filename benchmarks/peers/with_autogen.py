"""A counter as an autogen-core agent. Its ``tell`` is a message to a topic that only the counter has."""

from dataclasses import dataclass
from functools import partial

from autogen_core import (
    AgentId,
    MessageContext,
    RoutedAgent,
    SingleThreadedAgentRuntime,
    TopicId,
    TypeSubscription,
    message_handler,
)

from ..stopwatch import Stopwatch


@dataclass
class Number:
    value: int


class Counter(RoutedAgent):
    total = 0

    @message_handler
    async def add(self, message: Number, ctx: MessageContext) -> Number:
        self.total += message.value
        return Number(self.total)


async def actor(verb: str, count: int) -> dict[str, float]:
    runtime = SingleThreadedAgentRuntime()
    await Counter.register(runtime, "counter", lambda: Counter("counts"))
    await runtime.add_subscription(TypeSubscription("numbers", "counter"))
    ask = partial(runtime.send_message, recipient=AgentId("counter", "default"))
    send = ask if verb == "ask" else partial(runtime.publish_message, topic_id=TopicId("numbers", "default"))
    runtime.start()
    for rounds in (100, count):
        before, watch = (await ask(Number(0))).value, Stopwatch()
        for _ in range(rounds):
            await send(Number(1))
        while (total := (await ask(Number(0))).value) < before + rounds:
            pass  # an ask may overtake what was published
        assert total == before + rounds
    figures = watch.per(count)
    await runtime.stop_when_idle()
    return figures
