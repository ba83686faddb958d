"""What sister packages may use of ``models``, beside its public names."""

from ._ask import READING, Askable, reading_ahead
from ._attempts import ATTEMPTS, ESCALATE_AFTER, answer, counting, run_attempts
from ._bookmark import BOOKMARK, Bookmark
from ._call import Delegating, Tally, call_once, excuse_failure, note_effect
from ._combinators.combinator import resolved
from ._emit import discard, may_wait, new_caller, standing_for
from ._errand import ERRAND, errand
from ._errors import KINDS, CutShort, NoModel, outcome_of
from ._info import (
    estimate,
    from_attributes,
    identity,
    info_of,
    is_program,
    lifetime_of,
    made_of,
    plain_name,
    speaks,
    takes_tools,
)
from ._keep import Keep
from ._programs.command import CommandTask
from ._programs.failures import SECRET_NAME
from ._programs.folder import Contents, copy_prefix, showing
from ._programs.permissions import ALLOWED, Allowed
from ._programs.process import FOLDER_VARIABLE, clean_environment, find_program, run_process
from ._providers.ollama_host import ollama_url
from ._server_errors import as_model_error
from ._spending import METERS, Meter, input_tokens_of
from ._tools import transcript
from ._tools.steps import ReadyCall, describe_error, prepare, run_in_parallel, run_turns
from ._tools.tool import by_name
from ._typed import Unreadable, read_value
from ._types import OwnTool, arguments_of, portable_id
from ._verbatim import PAST_REASONING, UNSENT, Api, Frame, Verbatim, VerbatimReply, schema_of
