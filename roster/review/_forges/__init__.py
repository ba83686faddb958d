"""Keeping a review on its pull request."""
