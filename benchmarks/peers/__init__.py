"""The sides that run in the peers' environment, where roster is not installed."""
