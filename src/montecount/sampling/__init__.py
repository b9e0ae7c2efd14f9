"""Samples and marginals, from the particles of the estimators that a preliminary count selects."""
