"""Ending a program together with everything that it started."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil


class ProcessTree:
    """The processes of the session that ``leader`` began, and their descendants.

    A process group is not enough: coding agents start their tools in sessions of their own.
    """

    def __init__(self, leader: int) -> None:
        self._leader = leader
        # Remembered, because a process that has left the session cannot be found once its parent is gone.
        self._seen: set[psutil.Process] = set()
        if sys.platform == "win32":
            with suppress(psutil.Error):
                self._seen.add(psutil.Process(leader))

    def terminate(self) -> None:
        """Ask every process to stop."""
        self._discover()
        _each(self._seen, psutil.Process.terminate)

    def kill(self) -> None:
        """End every process now."""
        # Suspended first, so that none can start another between being listed and being killed.
        _each(self._seen, psutil.Process.suspend)
        while found := self._discover():
            _each(found, psutil.Process.suspend)
        _each(self._seen, psutil.Process.kill)
        self._seen.clear()

    def _discover(self) -> set[psutil.Process]:
        found = self._session() | self._seen
        covered: set[psutil.Process] = set()
        for process in sorted(found, key=lambda process: process.pid):
            if process not in covered:
                with suppress(psutil.Error):
                    covered.update(process.children(recursive=True))
        new = (found | covered) - self._seen
        self._seen |= new
        return new

    def _session(self) -> set[psutil.Process]:
        members: set[psutil.Process] = set()
        if sys.platform != "win32":
            for pid in psutil.pids():
                with suppress(OSError, psutil.Error):
                    if pid and os.getsid(pid) == self._leader:
                        members.add(psutil.Process(pid))
        return members


def _each(processes: Iterable[psutil.Process], act: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            act(process)
