"""A diff: read from bytes into files and hunks, and laid out as the rows that models see."""
