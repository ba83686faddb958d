"""A process to kill: ``party.py produce URL`` or ``party.py follow URL NAME LEDGER``."""

import json
import sys
import threading

import anyio

from roster.events import EventBus, UnknownEvent, open_feed, to_json

TTL = 0.5


async def produce(url):
    """Publish numbered events until stdin closes. Then close, and print how many."""
    bus, told_to_close = EventBus(), threading.Thread(target=sys.stdin.read)
    told_to_close.start()
    async with open_feed(url, ttl=TTL) as feed, feed.record(bus):
        print("ready", flush=True)
        while told_to_close.is_alive():
            for _ in range(7):
                bus.publish(UnknownEvent(type="counted"))
            await anyio.sleep(0.1)
    print(bus.seq)


async def follow(url, name, ledger):
    async with open_feed(url, ttl=TTL) as feed, feed.follow(name) as deliveries:
        print("ready", flush=True)
        with open(ledger, "ab", buffering=0) as file:
            async for delivery in deliveries:
                file.write(
                    json.dumps([delivery.id, delivery.origin, to_json(delivery.event)]).encode() + b"\n"
                )
                if delivery.event.seq % 15 == 0:  # so that a kill often finds work unacknowledged
                    await anyio.sleep(0.01)
                await delivery.ack()


if __name__ == "__main__":
    anyio.run(globals()[sys.argv[1]], *sys.argv[2:])
