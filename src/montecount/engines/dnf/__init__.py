"""Estimators for formulas in disjunctive normal form."""
