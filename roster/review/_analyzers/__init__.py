"""Static analysis: the embedded ruff, and commands that print SARIF."""
