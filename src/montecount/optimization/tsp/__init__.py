"""The traveling salesman problem and its searches."""
