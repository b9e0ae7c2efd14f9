"""The MaxSAT problem and its searches."""
