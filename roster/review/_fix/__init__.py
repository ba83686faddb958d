"""A coder at work in a worktree of its own, in rounds: on what blocks a change, or on a task."""
