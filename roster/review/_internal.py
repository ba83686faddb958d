"""What sister packages may use of ``review``, beside its public names."""

from ._analyzers.jobs import try_analyzer
from ._authors import means_trailers
from ._diff.reader import read_diff
from ._draft import INTERRUPTED
from ._fix.check import Check
from ._fix.leftovers import end_programs_in, try_lock
from ._fix.rounds import Procedure, Progress, Rounds, Stage, avoiding_nobody
from ._fix.survey import Survey
from ._fix.worktree import IDENTITY, Worktree, commit_of
from ._forges.pull import PullRequest
from ._formats import FORMATS
from ._formats import _json as json_text
from ._git.command import Git
from ._git.revisions import commit_id
from ._options import FAIL_ON, MAX_ROUNDS, REACHES, Keywords, Options
from ._panel.cast import cast_for, resolve_author
from ._panel.fences import FENCES
from ._previous import report_from
from ._project import committed_setting, lens_names, read_setting
from ._prose import clip, count, safe_lines, without_commands
from ._report import EXIT_CODES, Verdict
from ._secrets import mask
from ._subject import withholding
