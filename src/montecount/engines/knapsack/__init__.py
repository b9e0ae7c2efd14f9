"""Exact and rejection-sampling counters for the 0-1 solutions of linear inequalities."""
