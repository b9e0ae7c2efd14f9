"""Rare-event methods, which estimate P(score(X) ≥ level)."""
