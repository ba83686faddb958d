"""Both clocks around a piece of work."""

import time


class Stopwatch:
    """Starts when it is made. CPU time is that of the whole process, so it includes worker threads."""

    def __init__(self) -> None:
        self._wall, self._cpu = time.perf_counter(), time.process_time()

    def per(self, count: int) -> dict[str, float]:
        """The seconds so far, for each of ``count`` operations."""
        wall, cpu = time.perf_counter() - self._wall, time.process_time() - self._cpu
        return {"wall": wall / count, "cpu": cpu / count}
