"""Lenses, and the questions that they ask about each part of a change."""
