"""Readers that parse input files into arrays."""
