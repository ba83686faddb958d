"""Programs as models."""
