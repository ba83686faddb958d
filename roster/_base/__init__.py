"""What every layer needs. It imports nothing else of ours, and each package imports its modules directly."""
