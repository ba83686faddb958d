"""What models see of the repository beyond the diff: gathered code, guidance, and tools to read more."""
