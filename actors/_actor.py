"""The class that users subclass."""

from __future__ import annotations

from typing import Any, Generic, Protocol, TypeVar

from ._ref import ActorRef

M = TypeVar("M")
R = TypeVar("R")


class Life(Protocol):
    """An incarnation, as its actor sees it."""

    @property
    def ref(self) -> ActorRef[Any, Any]: ...
    def quit(self) -> None: ...


class Actor(Generic[M, R]):
    """Handles messages of type ``M`` one at a time, and replies with an ``R``.

    Each restart makes a new instance, an incarnation, from the factory given to ``Supervisor.spawn``.
    """

    _incarnation: Life | None = None

    async def receive(self, message: M) -> R:
        """Handle one message, with its sender's context variables. Raising is a crash."""
        raise NotImplementedError(f"{type(self).__name__} does not define receive()")

    async def on_start(self) -> None:
        """Prepare, before the first message. Raising is a crash, and ``on_stop`` is then not called."""

    async def on_stop(self) -> None:
        """Clean up, in the task that ran ``on_start``, however the incarnation ends. It may await."""

    async def run(self) -> None:
        """Work beside the mailbox. It begins before the first message and is cancelled before ``on_stop``.

        Raising is a crash. Returning leaves the actor running.
        """

    @property
    def ref(self) -> ActorRef[M, R]:
        """This actor's own ref, from ``on_start`` on."""
        return self._running().ref

    def stop(self) -> None:
        """End this incarnation normally, after the present message. A permanent actor then restarts."""
        self._running().quit()

    def _running(self) -> Life:
        if self._incarnation is None:
            raise RuntimeError(f"this {type(self).__name__} has not been started by a supervisor yet")
        return self._incarnation
