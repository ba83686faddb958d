"""The sides that run in roster's own environment: roster, and baselines written with its dependencies.

A side is a function that warms up, does the work once, asserts that it was done, and returns its figures.
"""
