"""Typed actors with bounded mailboxes, under supervisors in the manner of Erlang/OTP."""

from .._base.exports import publish
from ._actor import Actor
from ._errors import ActorCrashed, ActorDeadlock, ActorError, ActorStopped, TooManyRestarts
from ._events import (
    ActorExited,
    ActorFailed,
    ActorRestarting,
    ActorStarted,
    MessageUndelivered,
    SupervisorGaveUp,
)
from ._keyed import Keyed
from ._letters import Undelivered
from ._node import ActorSnapshot
from ._notices import Terminated, Timer
from ._pool import Pool
from ._ref import ActorRef
from ._supervisor import Supervisor, open_supervisor

__all__ = [
    "Actor",
    "ActorCrashed",
    "ActorDeadlock",
    "ActorError",
    "ActorExited",
    "ActorFailed",
    "ActorRef",
    "ActorRestarting",
    "ActorSnapshot",
    "ActorStarted",
    "ActorStopped",
    "Keyed",
    "MessageUndelivered",
    "Pool",
    "Supervisor",
    "SupervisorGaveUp",
    "Terminated",
    "Timer",
    "TooManyRestarts",
    "Undelivered",
    "open_supervisor",
]
publish(globals())
