"""From what was claimed to findings: placed, merged, recognised and verified."""
