"""Formulas, graphs and their decompositions."""
