"""Scores a roster on labelled diffs. docs/quality.md describes it."""
