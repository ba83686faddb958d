"""What sister packages may use of ``models``, beside its public names."""

from ._ask import Askable
from ._attempts import ATTEMPTS, ESCALATE_AFTER, answer, counting, run_attempts
from ._call import Delegating, Tally, call_once, outcome_of
from ._combinators import resolved
from ._command import CommandTask
from ._command_failures import KINDS, SECRET_NAME
from ._command_process import clean_environment, find_program, run_process
from ._describe import identity, model_name, model_names, plain_name
from ._emit import discard, may_wait, standing_for
from ._errand import ERRAND, errand
from ._errors import CutShort, NoModel
from ._prices import estimate
from ._tool import by_name
from ._tool_steps import (
    ReadyCall,
    add_message,
    batch_start,
    describe_error,
    open_calls,
    prepare,
    reply_message,
    result_message,
    run_in_parallel,
    run_turns,
)
from ._typed import Unreadable, read_value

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
    "identity",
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
]
