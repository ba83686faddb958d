"""Lenses, votes and a judge over any text."""
