"""Servers in processes of their own."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager

import httpx2


@contextmanager
def running(*argv, cwd=None, **env):
    process = subprocess.Popen(
        [sys.executable, *map(str, argv)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=cwd,
        env=os.environ | env,
    )
    with process:
        try:
            yield process
        finally:
            process.kill()


def serve(*arguments, **env):
    script = "import sys, roster.cli; sys.exit(roster.cli.main())"
    return running("-c", script, "serve", "--port", "0", *arguments, **env)


def read_until(process, pattern):
    seen = []
    for line in process.stdout:
        if match := re.search(pattern, line):
            return match
        seen.append(line)
    raise AssertionError(f"it ended without printing {pattern!r}:\n{''.join(seen)}")


def connect(process):
    """A client of the address that the process announces."""
    return httpx2.Client(base_url=read_until(process, r"http://[\d.]+:\d+")[0], trust_env=False, timeout=30)


def next_event(lines):
    return json.loads(next(line for line in lines if line.startswith("data: "))[6:])
