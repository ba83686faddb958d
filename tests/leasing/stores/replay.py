"""What a copy of the ledger decides from a log. As `replay.py FILE` it runs the first release's."""

import json
import sys
from pathlib import Path


def replay(replica, entries):
    """The decisions of each entry, as plain values."""
    for time, origin, seq, commands in entries:
        _, decisions = replica.pass_time(time)
        for command in commands if replica.accepts(origin, seq, commands, time) else ():
            decisions = decisions + replica.apply(origin, seq, command, time)
        yield [_plain(decision) for decision in decisions]


def _plain(decision):
    kind = type(decision).__name__
    if kind in ("Excluded", "Resumed"):
        return [kind, decision.executor, decision.exclusion.kind, decision.exclusion.until]
    claim = decision.claim
    granted = [decision.offer.spec.id, claim.slot, claim.independent] if kind == "Granted" else []
    return [kind, claim.id, *granted]


if __name__ == "__main__":
    from roster.leasing._replica import Replica

    cases = json.loads(Path(sys.argv[1]).read_text())
    print(json.dumps([list(replay(Replica.load(checkpoint), entries)) for checkpoint, entries in cases]))
