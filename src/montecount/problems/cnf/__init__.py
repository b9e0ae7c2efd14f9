"""Formulas in conjunctive normal form, and their counting plans."""
