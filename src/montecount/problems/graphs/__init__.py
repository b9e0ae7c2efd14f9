"""Counting problems on graphs."""
