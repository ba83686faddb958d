"""Having a coder fix what blocks a change, in a worktree of its own."""
