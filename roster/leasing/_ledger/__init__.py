"""The rules of leasing, with no I/O."""
