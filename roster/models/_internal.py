"""What sister packages may use of ``models``, beside its public names."""

from . import _info
from ._ask import Askable
from ._attempts import ATTEMPTS, ESCALATE_AFTER, answer, counting, run_attempts
from ._call import Delegating, Tally, call_once
from ._combinators.combinator import resolved
from ._emit import discard, may_wait, standing_for
from ._errand import ERRAND, errand
from ._errors import KINDS, CutShort, NoModel, outcome_of
from ._info import estimate, from_attributes, info_of, lifetime_of, made_of, plain_name
from ._programs.command import CommandTask
from ._programs.failures import SECRET_NAME
from ._programs.process import clean_environment, find_program, run_process
from ._tools import transcript
from ._tools.steps import ReadyCall, describe_error, prepare, run_in_parallel, run_turns
from ._tools.tool import by_name
from ._tools.transcript import add_message, batch_start, open_calls, reply_message, result_message
from ._typed import Unreadable, read_value
from ._types import Model

__all__ = [
    "ATTEMPTS",
    "ERRAND",
    "ESCALATE_AFTER",
    "KINDS",
    "SECRET_NAME",
    "Askable",
    "CommandTask",
    "CutShort",
    "Delegating",
    "NoModel",
    "ReadyCall",
    "Tally",
    "Unreadable",
    "add_message",
    "answer",
    "batch_start",
    "by_name",
    "call_once",
    "clean_environment",
    "counting",
    "describe_error",
    "discard",
    "errand",
    "estimate",
    "find_program",
    "from_attributes",
    "identity",
    "info_of",
    "lifetime_of",
    "made_of",
    "may_wait",
    "model_name",
    "model_names",
    "open_calls",
    "outcome_of",
    "plain_name",
    "prepare",
    "read_value",
    "reply_message",
    "resolved",
    "result_message",
    "run_attempts",
    "run_in_parallel",
    "run_process",
    "run_turns",
    "standing_for",
    "transcript",
]


def identity(model: Model, *, settings: bool = False) -> str:
    return (settings and info_of(model).cache_key) or _info.identity(model)


def model_name(model: Model) -> str | None:
    return info_of(model).name


def model_names(model: Model) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for part in made_of(model) if (name := info_of(part).name)))
