"""Measurements of roster. ``python -m benchmarks`` runs it beside its peers; see docs/benchmarks.md."""
