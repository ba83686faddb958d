"""How long to wait after failures in a row."""

import random


def backoff(failures: int, *, first: float, longest: float, jitter: bool = False) -> float:
    """``first`` after one failure, and twice as long after each further one, up to ``longest``.

    With ``jitter`` it is up to half shorter, so that those who failed together do not return together.
    """
    wait = min(first * 2.0 ** min(failures - 1, 64), max(first, longest))
    return wait * random.uniform(0.5, 1) if jitter else wait
