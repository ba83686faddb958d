"""Putting questions to a roster: who may answer, votes, the cache and the limit on cost."""
