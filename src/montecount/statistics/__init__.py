"""Intervals from replicates, and the rules that an estimate must pass."""
