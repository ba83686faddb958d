"""Many tasks side by side: each with a coder, a worktree, the check, a review by others, and a branch."""

from .._base.exports import publish
from ._events import TaskChanged
from ._lists import read_tasks
from ._result import Task, Work
from ._work import work

__all__ = ["Task", "TaskChanged", "Work", "read_tasks", "work"]

publish(globals())
