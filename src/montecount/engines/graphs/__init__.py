"""Estimators and exact counters that are specific to one family of graph problems."""
