"""From samples to the results of a run, as they are stored in JSON."""

import json
import os
import platform
import subprocess
from contextlib import suppress
from pathlib import Path

from .harness import Figures, valkey_program
from .lines import Line, Side

VERSION = 1
OWN_PACKAGES = ("roster", "anyio", "trio", "openai", "valkey")
PEER_PACKAGES = ("litellm", "pydantic-ai-slim", "autogen-core", "pykka", "openai")
_PRINT_VERSIONS = (
    "import importlib.metadata as m, json, sys; print(json.dumps({n: m.version(n) for n in sys.argv[1:]}))"
)


def sides_of(line: Line, *, trio: bool) -> list[Side]:
    sides = [side for side in (line.ours, line.theirs) if side]
    return sides + [side.on_trio() for side in sides if trio and line.ours.has_trio]


def judged(row: str, line: Line, samples: dict[Side, list[Figures]]) -> dict:
    """The best sample of each side, and whether the target holds. Only asyncio decides that."""
    result = _compared(line, line.ours, line.theirs, samples)
    on_trio = line.ours.has_trio and line.ours.on_trio() in samples
    theirs_on_trio = line.theirs and line.theirs.on_trio()
    return {
        "row": row,
        "work": line.work,
        "metric": line.metric,
        "against": line.theirs and line.theirs.label,
        "kind": "absolute" if not line.theirs else "difference" if line.is_difference else "ratio",
        "target": line.target,
        "met": None if line.target is None else result["result"] <= line.target,
        "asyncio": result,
        "trio": _compared(line, line.ours.on_trio(), theirs_on_trio, samples) if on_trio else None,
    }


def _compared(line: Line, ours: Side, theirs: Side | None, samples: dict[Side, list[Figures]]) -> dict:
    result = our_best = min(sample[line.metric] for sample in samples[ours])
    their_best = None
    if theirs:
        their_best = min(sample[line.metric] for sample in samples[theirs])
        result = our_best - their_best if line.is_difference else our_best / their_best
    return {
        "ours": our_best,
        "theirs": their_best,
        "result": result,
        "samples": {"ours": samples[ours], "theirs": samples[theirs] if theirs else None},
    }


def machine() -> dict:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        processor = Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].partition("\n")[0]
    return {
        "processor": processor,
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": f"{platform.python_implementation()} {platform.python_version()}",
        "load_before": round(os.getloadavg()[0], 2),
    }


def versions(python: str, packages: tuple[str, ...]) -> dict[str, str]:
    return json.loads(subprocess.check_output([python, "-c", _PRINT_VERSIONS, *packages]))


def valkey_version() -> str:
    banner = subprocess.check_output([valkey_program(), "--version"], text=True)
    return banner.partition("v=")[2].split()[0]
