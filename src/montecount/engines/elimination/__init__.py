"""Variable elimination over factors, along a tree decomposition."""
