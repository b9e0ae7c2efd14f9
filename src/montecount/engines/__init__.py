"""The algorithms that count. None of them imports a problem."""
