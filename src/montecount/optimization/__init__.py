"""Optimization: search for the best solution of a problem."""
