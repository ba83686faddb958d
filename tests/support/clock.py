"""A virtual clock on both backends. It jumps past threads and sockets, so tests with those use real time."""

import asyncio
import selectors

import pytest
import trio.testing


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        ready = super().select(None if timeout is None else 0)
        if not ready and timeout:
            self.now += timeout
        return ready


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _JumpingSelector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    """Import this fixture into a test module to run its async tests on virtual time."""
    if request.param == "asyncio":
        return "asyncio", {"loop_factory": VirtualLoop}
    return "trio", {"clock": trio.testing.MockClock(autojump_threshold=0)}
