"""What can be counted: validation, checkpoint identity, decomposition, and the list of methods."""
