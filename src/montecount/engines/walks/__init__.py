"""Self-avoiding walks."""
