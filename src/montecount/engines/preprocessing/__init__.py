"""Simplification of formulas before counting, and reconstruction of their models."""
