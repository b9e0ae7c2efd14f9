"""Stochastic enumeration: a beam of partial assignments that are merged if equal, and resampled."""
