"""Runs one side in a process of its own: a sample for each line on stdin, as a line of JSON on stdout.

echo | python -m benchmarks.worker sides.leasing:lease asyncio '{"executors": 8, "count": 20000}'
"""

import functools
import gc
import importlib
import inspect
import json
import os
import sys

import anyio


def main(function: str, backend: str, arguments: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what a library prints must not be taken for an answer
    module, name = function.split(":")
    side = getattr(importlib.import_module(f"benchmarks.{module}"), name)
    sample = functools.partial(side, **json.loads(arguments))
    print("{}", file=answers)  # ready
    for _ in sys.stdin:
        figures = anyio.run(sample, backend=backend) if inspect.iscoroutinefunction(side) else sample()
        gc.collect()  # before the answer, after which it is another side's turn
        print(json.dumps(figures), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
