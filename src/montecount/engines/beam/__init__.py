"""Beam search over any sequential model: merge equal states, and resample when there are too many."""
