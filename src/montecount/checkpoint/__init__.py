"""Saving a run's task outcomes and answer, and reading them back."""
